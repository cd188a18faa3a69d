"""What a report says of saved models: their scores, their training and their outputs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cfl.evaluation.comparison import Scorer
from cfl.learners.training import METRICS_FILE
from cfl.logging.corpus import Corpus
from cfl.reports.experiment_table import Example, Outcome
from cfl.rewards.corpus_metrics import CorpusMetric
from cfl.rewards.references import each_of, tokenizer_for
from cfl.rewards.simulated import SentenceMetric
from cfl.storage.folder import Folder
from cfl.storage.formats import POLICY

EXAMPLES_THAT_GAINED, EXAMPLES_THAT_LOST = 4, 1


class TestSet:
    """A split's texts, and its BLEU against the logging policy's outputs."""

    def __init__(self, corpus: Corpus, logged: list[str]) -> None:
        inputs, references = corpus.read()
        self.references = [each_of(one)[0] for one in references]
        self.sources, self.logged = [item.text for item in inputs], logged
        self.bleu = Scorer(
            CorpusMetric("bleu", tokenizer_for(None, self.references)), self.references, logged
        )


def outcome_of(
    policy: str,
    kind: str,
    learner: str,
    tests: Sequence[TestSet],
    outputs: Sequence[Sequence[str]] = (),
    model: Path | None = None,
    **details: Any,
) -> Outcome:
    """A second test set is the old domain's. Without a model, this is the logging policy."""
    if model is None:
        new, *old = (test.bleu.first for test in tests)
        return Outcome(policy, kind, learner, new.value, old_bleu=old[0].value if old else None)
    with POLICY.read(Folder(model)) as header:
        result = header["result"]
    steps = [json.loads(line) for line in Folder(model).read(METRICS_FILE).splitlines()]
    new, *old = (test.bleu(lines) for test, lines in zip(tests, outputs, strict=True))
    return Outcome(
        policy,
        kind,
        learner,
        new.value,
        family=result["family"],
        gain=new.gain,
        p_value=new.p_value,
        old_bleu=old[0].value if old else None,
        old_gain=old[0].gain if old else None,
        ratings={"offline": result.get("rows"), "online": result.get("ratings")}.get(kind),
        step=result["step"],
        degeneracy=result.get("degeneracy"),
        weights=[
            {key: row[key] for key in ("step", "mean_weight", "max_weight", "effective_share")}
            for row in steps
            if kind == "offline"
            and row["step"]
            and (row["phase"], row["kl_strength"]) == ("search", result["kl"])
        ],
        model=str(model),
        **details,
    )


def changes(test: TestSet, outputs: Sequence[str]) -> list[Example]:
    """The outputs that gained most chrF, and last the one that gained least."""
    chrf = SentenceMetric("chrf")
    rows = zip(test.sources, test.logged, outputs, test.references, strict=True)
    changed = [
        example for example in (Example(*row) for row in rows) if example.before != example.after
    ]
    readable = [example for example in changed if 3 <= len(example.source.split()) <= 20] or changed
    readable.sort(key=lambda e: chrf(e.before, e.reference) - chrf(e.after, e.reference))
    return readable[:EXAMPLES_THAT_GAINED] + readable[EXAMPLES_THAT_GAINED:][-EXAMPLES_THAT_LOST:]
