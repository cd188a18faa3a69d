"""The result of `cfl inspect`."""

from dataclasses import dataclass, field

from cfl.logging.scale import Scale
from cfl.logging.statistics import Spread
from cfl.reports.advice import what_next
from cfl.reports.layout import paragraph, table
from cfl.reports.result import Result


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
        scale, rewards, explores = self.scale, self.rewards, self.mode == "stochastic"
        health = "is sound: every checksum matches."
        if self.problems:
            health = f"has {len(self.problems)} problem{'s' * (len(self.problems) > 1)}."
        ability = (
            "It explores, so it can both teach a model and judge one."
            if explores
            else "It never explores, so it can teach a model, but cannot prove that one is better."
        )
        answer = paragraph(
            f"{self.log} {health} It holds {self.rows:,} rows, {self.rated:,} of them rated.",
            f"The mean rating is {scale.rating(rewards.mean)} ({scale})." if rewards else None,
            ability if self.learn_with else None,
        )
        facts = [("problem", text) for text in self.problems]
        if rewards:
            places = (
                rewards.min,
                rewards.lower_quartile,
                rewards.median,
                rewards.upper_quartile,
                rewards.max,
            )
            shown = ", ".join(f"{float(scale.rating(place)):g}" for place in places)
            facts.append(("worst, quartiles and best", shown))
        if explores and (spread := self.propensities):
            chances = f"{spread.min:.3g} to {spread.max:.3g}, with a median of {spread.median:.3g}"
            facts.append(("chance of being shown", chances))
        repeats = self.duplicates
        facts += [
            *((kind, f"{count:,}") for kind, count in self.feedback.items()),
            ("candidates a row", f"{self.candidates_a_row:.3g}"),
            (
                "repeated sources",
                f"{repeats['sources']:,}, and {repeats['pairs']:,} with the same output",
            ),
            ("engines", ", ".join(self.systems)),
            ("kept columns", ", ".join(f"{name} ({kind})" for name, kind in self.kept.items())),
            ("files", f"{self.shards:,}"),
            ("feedback", self.reward or ""),
            ("estimators to learn with", ", ".join(self.learn_with)),
            ("estimators to judge with", ", ".join(self.evaluate_with)),
        ]
        following = [] if self.problems else what_next(self.next_command)
        return [answer, table(row for row in facts if row[1]), *following]
