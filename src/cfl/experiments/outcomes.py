"""What a report says of saved models: their scores, their training and their outputs."""

import json
from collections.abc import Sequence
from pathlib import Path

from cfl.evaluation.side_by_side.reference_scores import CorpusScorer, Score
from cfl.experiments.design import Run
from cfl.learners.training import METRICS_FILE
from cfl.logging.corpus import Corpus
from cfl.reports.experiment_table import ChangedOutput, RunOutcome
from cfl.rewards.corpus_metrics import CorpusMetric
from cfl.rewards.references import reference_texts, tokenizer_for
from cfl.rewards.simulated import SentenceMetric
from cfl.storage.folder import Folder
from cfl.storage.formats import POLICY
from cfl.words import split_words

GAINS_SHOWN = 4
WEIGHT_KEYS = ("step", "mean_weight", "max_weight", "effective_share")


class ScoredSplit:
    """A split's texts, and its BLEU against the logging policy's outputs."""

    def __init__(self, name: str, corpus: Corpus, logged: list[str]) -> None:
        self.name = name
        inputs, references = corpus.read()
        self.references = [reference_texts(reference)[0] for reference in references]
        self.sources, self.logged = [item.text for item in inputs], logged
        metric = CorpusMetric("bleu", tokenizer_for(None, self.references))
        self.bleu = CorpusScorer(metric, self.references, logged)


def model_outcome(run: Run, model: Path, score: Score, old_score: Score | None) -> RunOutcome:
    """Describe a run's saved model, given its BLEU and any BLEU on the old domain."""
    with POLICY.read(Folder(model)) as header:
        result = header["result"]
    ratings, weights = result.get("ratings"), []
    if run.kind == "offline":
        ratings = result["rows"]
        for line in Folder(model).read(METRICS_FILE).splitlines():
            row = json.loads(line)
            if row["step"] and row["phase"] == "search" and row["kl_strength"] == result["kl"]:
                weights.append({key: row[key] for key in WEIGHT_KEYS})
    return RunOutcome(
        policy=run.policy,
        kind=run.kind,
        learner=run.learner,
        bleu=score.value,
        family=result["family"],
        mode=run.mode,
        gain=score.gain,
        p_value=score.p_value,
        old_bleu=old_score.value if old_score else None,
        old_gain=old_score.gain if old_score else None,
        budget=run.ratings,
        ratings=ratings,
        step=result["step"],
        degeneracy=result.get("degeneracy"),
        weights=weights,
        model=str(model),
    )


def changed_outputs(split: ScoredSplit, outputs: Sequence[str]) -> list[ChangedOutput]:
    """Pick the changed outputs that gained most chrF, and last the one that gained least."""
    chrf = SentenceMetric("chrf")

    def loss(change: ChangedOutput) -> float:
        return chrf(change.before, change.reference) - chrf(change.after, change.reference)

    rows = zip(split.sources, split.logged, outputs, split.references, strict=True)
    changes = [
        ChangedOutput(source, before, after, reference)
        for source, before, after, reference in rows
        if before != after
    ]
    readable = [change for change in changes if 3 <= len(split_words(change.source)) <= 20]
    ranked = sorted(readable or changes, key=loss)
    return ranked[:GAINS_SHOWN] + ranked[GAINS_SHOWN:][-1:]
