"""What surrounds every training run: its folder, its ranks, its validation set and its saving."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from cfl.errors import CflError
from cfl.features.space import Features
from cfl.learners.checkpoint import Checkpoints
from cfl.learners.loop import Validator
from cfl.logging.corpus import Corpus
from cfl.logging.store import BLOCK_ROWS
from cfl.policies.gibbs import GibbsRanker
from cfl.policies.loading import check_lists_are_used
from cfl.policies.policy import Policy
from cfl.policies.saved_models import note_saved
from cfl.records import Input, Location
from cfl.rewards.corpus_metrics import CorpusMetric
from cfl.rewards.references import tokenizer_for
from cfl.runtime import ranks
from cfl.runtime.devices import choose_device, mixed_precision
from cfl.runtime.progress import chunks
from cfl.storage.folder import Folder
from cfl.storage.formats import digest
from cfl.storage.jobs import Job, OutputFolder, lock_output

METRICS_FILE = "metrics.jsonl"


@dataclass(frozen=True)
class RunOptions:
    """Where a run takes place, and what it is validated on."""

    out: Location
    device: str
    mixed_precision: bool
    checkpoint_seconds: float
    valid_source: Location | None
    valid_reference: Location | Sequence[Location] | None
    valid_nbest: Location | None
    tokenize: str | None

    def validation_set(self) -> Corpus | None:
        if not (self.valid_source or self.valid_reference or self.valid_nbest):
            return None
        if self.valid_reference is None or not (self.valid_source or self.valid_nbest):
            raise CflError("A validation set needs both --valid-source and --valid-reference.")
        return Corpus(self.valid_source, self.valid_reference, self.valid_nbest)

    def fingerprint(self) -> str:
        """Hash the validation set, and the number of ranks, which decides the batches."""
        corpus = self.validation_set()
        return digest([corpus.fingerprint() if corpus else None, ranks.launched()])


class Training:
    """A run that has claimed its output folder. `start_training` makes one."""

    def __init__(self, output: OutputFolder, options: RunOptions) -> None:
        self.output, self.folder, self.options = output, output.folder, options
        # A command that comes back with other settings cannot use these checkpoints.
        job_folder = output.work / digest(output.job)[:16]
        self.checkpoints = Checkpoints(job_folder, options.checkpoint_seconds)
        corpus = options.validation_set()
        self._validation_set = corpus.read() if corpus else None

    def bleu_validator(self, policy: Policy) -> Validator | None:
        """Give a validator that scores by corpus BLEU, if there is a validation set."""
        if self._validation_set is None:
            return None
        check_lists_are_used(policy, self.options.valid_nbest)
        if self.options.valid_nbest is None and policy.needs_lists:
            raise CflError("Give the validation set's lists too, with --valid-nbest FILE.")
        inputs, references = self._validation_set
        metric = CorpusMetric("bleu", tokenizer_for(self.options.tokenize, references))
        outputs = best_outputs(policy, policy.with_fixed_lists(inputs))
        return lambda: {"score": metric.score(metric.statistics(outputs(), references))}

    def finish(self, policy: Policy, metrics: Sequence[Mapping[str, Any]], result: Any) -> None:
        """Save the policy with its steps' metrics and the command's result."""
        if ranks.rank() != 0:
            return
        self.folder.write(METRICS_FILE, "".join(json.dumps(row) + "\n" for row in metrics).encode())
        policy.save(self.folder, {"made_by": self.output.job, "result": asdict(result)})
        if policy.trained_on:
            note_saved(self.folder)
        self.output.finish(result)


@contextmanager
def start_training(options: RunOptions, job: Job) -> Iterator[Training]:
    """Join torchrun's other ranks, and claim the output folder, which only rank 0 writes."""
    with ranks.joined(choose_device(options.device)), mixed_precision(options.mixed_precision):
        if ranks.rank() == 0:
            with lock_output(options.out, job) as output:
                yield Training(output, options)
        else:
            yield Training(OutputFolder(Folder(options.out), job), options)


def best_outputs(policy: Policy, inputs: Sequence[Input]) -> Callable[[], list[str]]:
    """Give a function for the policy's best outputs at the time of each call, from all ranks."""
    blocks = chunks(inputs[ranks.share(len(inputs))], BLOCK_ROWS)
    choosers = [_chooser(policy, block) for block in blocks]
    return lambda: ranks.total([text for choose in choosers for text in choose()])


def _chooser(policy: Policy, inputs: Sequence[Input]) -> Callable[[], list[str]]:
    """A ranker's features do not change as it learns, so they are computed once."""
    ranker = policy.ranker
    if not isinstance(ranker, GibbsRanker) or policy.stages:
        return lambda: policy.best(inputs)
    features = Features(inputs)
    encoded = ranker.encode(features)

    def choose() -> list[str]:
        logits, lists = ranker.encoded_logits(encoded)
        return [features.candidates[entry].text for entry in lists.argmax(logits).tolist()]

    return choose
