"""What surrounds every training run: its folder, its ranks, its validation set and its saving."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from typing import Any

from cfl.errors import CflError
from cfl.learners.checkpoint import Checkpoints
from cfl.learners.loop import Validator
from cfl.learners.offline.selection import best_outputs
from cfl.logging.corpus import Corpus
from cfl.policies.loading import check_lists_are_used
from cfl.policies.policy import Policy
from cfl.policies.saved_models import note_saved
from cfl.records import Location
from cfl.rewards.corpus_metrics import CorpusMetric
from cfl.rewards.references import tokenizer_for
from cfl.runtime import ranks
from cfl.runtime.devices import choose_device, mixed_precision
from cfl.storage.folder import Folder
from cfl.storage.formats import digest
from cfl.storage.jobs import Claim, Job, claim_output

METRICS_FILE = "metrics.jsonl"


@dataclass(frozen=True)
class RunOptions:
    """Where a run takes place, and what it is validated on."""

    out: Location
    device: str = "auto"
    mixed_precision: bool = False
    checkpoint_seconds: float = 60.0
    valid_source: Location | None = None
    valid_reference: Location | Sequence[Location] | None = None
    valid_nbest: Location | None = None
    tokenize: str | None = None

    @property
    def validation(self) -> Corpus | None:
        files = (self.valid_source, self.valid_reference, self.valid_nbest)
        if not any(files):
            return None
        if self.valid_reference is None or not (self.valid_source or self.valid_nbest):
            raise CflError("A validation set needs both --valid-source and --valid-reference.")
        return Corpus(*files)

    def fingerprint(self) -> str:
        """The number of ranks decides the batches, so it is part of the job."""
        return digest([self.validation and self.validation.fingerprint(), ranks.launched()])


class Training:
    def __init__(self, claim: Claim, run_options: RunOptions) -> None:
        self.claim, self.folder, self.run_options = claim, claim.folder, run_options
        # A command that comes back with other settings cannot use these checkpoints.
        own = claim.work / digest(claim.job)[:16]
        self.checkpoints = Checkpoints(own, run_options.checkpoint_seconds)
        self._validation = run_options.validation and run_options.validation.read()

    def bleu_validator(self, policy: Policy) -> Validator | None:
        """Corpus BLEU on the validation set, if there is one. The learner sees the number alone."""
        if not self._validation:
            return None
        check_lists_are_used(policy, self.run_options.valid_nbest)
        if self.run_options.valid_nbest is None and policy.needs_lists:
            raise CflError("Give the validation set's lists too, with --valid-nbest FILE.")
        inputs, references = self._validation
        metric = CorpusMetric("bleu", tokenizer_for(self.run_options.tokenize, references))
        best = best_outputs(policy, policy.with_fixed_lists(inputs))
        return lambda: {"score": metric.score(metric.statistics(best(), references))}

    def finish(self, policy: Policy, metrics: Sequence[Mapping[str, Any]], result: Any) -> None:
        if ranks.rank():
            return
        self.folder.write(METRICS_FILE, "".join(json.dumps(row) + "\n" for row in metrics).encode())
        policy.save(self.folder, {"made_by": self.claim.job, "result": asdict(result)})
        if policy.trained_on:
            note_saved(self.folder)
        self.claim.finish(result)


@contextmanager
def start_training(run_options: RunOptions, job: Job) -> Iterator[Training]:
    with (
        ranks.joined(choose_device(run_options.device)),
        mixed_precision(run_options.mixed_precision),
    ):
        # Rank 0 alone writes.
        onlooker = nullcontext(Claim(Folder(run_options.out), job))
        with onlooker if ranks.rank() else claim_output(run_options.out, job) as claim:
            yield Training(claim, run_options)
