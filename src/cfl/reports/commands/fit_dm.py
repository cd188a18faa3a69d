"""The result of `cfl fit-dm`."""

from dataclasses import dataclass, field

from cfl.evaluation.agreement import Agreement
from cfl.evaluation.within_source import WithinSource
from cfl.feedback.screened import FeedbackCounts
from cfl.logging.scale import Scale
from cfl.reports.advice import what_next
from cfl.reports.feedback_text import tallies_text
from cfl.reports.layout import paragraph, table
from cfl.reports.result import Result
from cfl.rewards.base import Accuracy

IMPORTANCES_SHOWN = 8
# A reward model that removes less of the ratings' variance than this explains little.
LITTLE_EXPLAINED = 0.2
ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@dataclass(frozen=True)
class FitDmResult(Result):
    out: str
    rated: int
    out_of_fold: Accuracy
    """On the rows that were fitted, which may be a sample of the rated ones."""
    importances: dict[str, float]
    test: Accuracy | None
    scale: Scale = field(default_factory=Scale)
    next_command: str = ""
    within_source: WithinSource | None = None
    """On the test log if there is one."""
    encoder: str | None = None
    agreements: list[Agreement] = field(default_factory=list)
    """With each other kind of feedback, on sources that the model has not seen."""
    feedback: list[FeedbackCounts] = field(default_factory=list)

    def sections(self) -> list[str]:
        scale, fit = self.scale, self.test or self.out_of_fold

        def error(value: float) -> str:
            return scale.gain(value).lstrip("+")

        explained = max(1 - (fit.rmse / max(fit.rmse_of_mean, 1e-12)) ** 2, 0.0)
        amount = "little" if explained < LITTLE_EXPLAINED else "much" if explained > 0.5 else "some"
        answer = paragraph(
            f"The reward model explains {amount} of the ratings: {explained:.0%} of their "
            f"variance.",
            f"On ratings that it has not seen, it is typically off by {error(fit.rmse)} ({scale}),",
            f"where always guessing the mean is off by {error(fit.rmse_of_mean)}.",
            f"It is saved in {self.out}.",
        )
        fits = {"this log, on unseen sources": self.out_of_fold, "the test log": self.test}
        accuracy = [
            (name, one.rows, error(one.rmse), error(one.rmse_of_mean), one.correlation)
            for name, one in fits.items()
            if one
        ]
        remarks = []
        if within := self.within_source:
            remarks.append(
                f"Among the outputs of one source, which is what learning needs, the "
                f"correlation is "
                f"{'at least about ' * within.is_lower_bound}{within.correlation:.2f} "
                f"({within.rows:,} rows)."
            )
        remarks += [
            f"Of two texts, it picks the one that the {one.kind} favour in {one.accuracy:.0%} of "
            f"{one.pairs:,} pairs that it has not seen; guessing gets 50%."
            for one in self.agreements
        ]
        if explained < LITTLE_EXPLAINED and self.encoder is None:
            remarks.append(
                f"A model that reads the texts may explain more: add --encoder {ENCODER}."
            )
        ranked = [(name, f"{share:.0%}") for name, share in self.importances.items()]
        return [
            answer,
            table(accuracy, ("", "rows", "error", "error of the mean", "correlation")),
            *[paragraph(*remarks)] * bool(remarks),
            *tallies_text(self.feedback),
            table(ranked[:IMPORTANCES_SHOWN], ("what its trees look at, besides words", "share")),
            *what_next(self.next_command),
        ]
