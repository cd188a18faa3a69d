"""The result of `cfl fit-dm`."""

from dataclasses import dataclass, field

from cfl.evaluation.reward_checks.agreement import Agreement
from cfl.evaluation.reward_checks.within_source import WithinSource
from cfl.feedback.screened import FeedbackCounts
from cfl.logging.scale import Scale
from cfl.reports.advice import next_step_sections
from cfl.reports.result import Result
from cfl.reports.sections import paragraph, table
from cfl.reports.wording import feedback_sections
from cfl.rewards.base import Accuracy

IMPORTANCES_SHOWN = 8
# Shares of the ratings' variance.
LITTLE_EXPLAINED, MUCH_EXPLAINED = 0.2, 0.5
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
        def error(value: float) -> str:
            return self.scale.gain(value).lstrip("+")

        fit = self.test or self.out_of_fold
        explained = max(1 - (fit.rmse / max(fit.rmse_of_mean, 1e-12)) ** 2, 0.0)
        amount = "much" if explained > MUCH_EXPLAINED else "some"
        if explained < LITTLE_EXPLAINED:
            amount = "little"
        answer = paragraph(
            f"The reward model explains {amount} of the ratings: {explained:.0%} of their "
            f"variance. On ratings that it has not seen, it is typically off by {error(fit.rmse)} "
            f"({self.scale}), where always guessing the mean is off by {error(fit.rmse_of_mean)}. "
            f"It is saved in {self.out}."
        )
        fits = {"this log, on unseen sources": self.out_of_fold, "the test log": self.test}
        rows = [
            (name, fit.rows, error(fit.rmse), error(fit.rmse_of_mean), fit.correlation)
            for name, fit in fits.items()
            if fit
        ]
        sections = [answer, table(rows, ("", "rows", "error", "error of the mean", "correlation"))]
        if remarks := self._remarks(explained):
            sections.append(paragraph(*remarks))
        ranked = [(name, f"{share:.0%}") for name, share in self.importances.items()]
        return [
            *sections,
            *feedback_sections(self.feedback),
            table(ranked[:IMPORTANCES_SHOWN], ("what its trees look at, besides words", "share")),
            *next_step_sections(self.next_command),
        ]

    def _remarks(self, explained: float) -> list[str]:
        remarks = []
        if within := self.within_source:
            bound = "at least about " if within.is_lower_bound else ""
            remarks.append(
                "Among the outputs of one source, which is what learning needs, the correlation "
                f"is {bound}{within.correlation:.2f} ({within.rows:,} rows)."
            )
        for agreement in self.agreements:
            remarks.append(
                f"Of two texts, it picks the one that the {agreement.kind} favour in "
                f"{agreement.accuracy:.0%} of {agreement.pairs:,} pairs that it has not seen; "
                "guessing gets 50%."
            )
        if explained < LITTLE_EXPLAINED and self.encoder is None:
            remarks.append(
                f"A model that reads the texts may explain more: add --encoder {ENCODER}."
            )
        return remarks
