"""The result of `cfl inspect`."""

from dataclasses import dataclass, field

from cfl.logging.scale import Scale
from cfl.logging.statistics import Spread
from cfl.reports.advice import next_step_sections
from cfl.reports.result import Result
from cfl.reports.sections import paragraph, table
from cfl.texts import counted


@dataclass(frozen=True)
class InspectResult(Result):
    log: str
    mode: str
    support: str
    reward: str | None
    shards: int
    rows: int
    rated: int
    unrated: int
    candidates_a_row: float
    kept: dict[str, str]
    rewards: Spread | None
    propensities: Spread | None
    duplicates: dict[str, int]
    """Rows that repeat an earlier row's id, source, or source and output."""
    sampled: bool
    problems: list[str]
    learn_with: list[str]
    evaluate_with: list[str]
    scale: Scale = field(default_factory=Scale)
    next_command: str = ""
    systems: list[str] = field(default_factory=list)
    feedback: dict[str, int] = field(default_factory=dict)
    """The rows that have each kind of feedback besides ratings."""

    def sections(self) -> list[str]:
        health = "is sound: every checksum matches."
        if self.problems:
            health = f"has {counted(len(self.problems), 'problem')}."
        answer = f"{self.log} {health} It holds {self.rows:,} rows, {self.rated:,} of them rated."
        if self.rewards:
            answer += f" The mean rating is {self.scale.rating(self.rewards.mean)} ({self.scale})."
        if self.learn_with and self.mode == "stochastic":
            answer += " It explores, so it can both teach a model and judge one."
        elif self.learn_with:
            answer += (
                " It never explores, so it can teach a model, but cannot prove that one is better."
            )
        facts = table((label, text) for label, text in self._facts() if text)
        advice = [] if self.problems else next_step_sections(self.next_command)
        return [paragraph(answer), facts, *advice]

    def exit_status(self, by_verdict: bool) -> int:
        return 1 if self.problems else 0

    def _facts(self) -> list[tuple[str, str]]:
        facts = [("problem", text) for text in self.problems]
        if spread := self.rewards:
            quartiles = spread.lower_quartile, spread.median, spread.upper_quartile
            rewards = [spread.min, *quartiles, spread.max]
            ratings = ", ".join(f"{float(self.scale.rating(reward)):g}" for reward in rewards)
            facts.append(("worst, quartiles and best", ratings))
        if self.mode == "stochastic" and self.propensities:
            spread = self.propensities
            chances = f"{spread.min:.3g} to {spread.max:.3g}, with a median of {spread.median:.3g}"
            facts.append(("chance of being shown", chances))
        sources, pairs = self.duplicates["sources"], self.duplicates["pairs"]
        return [
            *facts,
            *((kind, f"{count:,}") for kind, count in self.feedback.items()),
            ("candidates a row", f"{self.candidates_a_row:.3g}"),
            ("repeated sources", f"{sources:,}, and {pairs:,} with the same output"),
            ("engines", ", ".join(self.systems)),
            ("kept columns", ", ".join(f"{name} ({kind})" for name, kind in self.kept.items())),
            ("files", f"{self.shards:,}"),
            ("feedback", self.reward or ""),
            ("estimators to learn with", ", ".join(self.learn_with)),
            ("estimators to judge with", ", ".join(self.evaluate_with)),
        ]
