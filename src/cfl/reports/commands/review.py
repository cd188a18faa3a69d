"""The result of `cfl review`."""

from dataclasses import dataclass

from cfl.reports.advice import command
from cfl.reports.result import Result
from cfl.reports.sections import next_step, paragraph


@dataclass(frozen=True)
class ReviewResult(Result):
    out: str
    sheet: str
    lines: int
    differing: int
    """The lines on which the two outputs differ."""
    sources: int
    """Those of them that are on the sheet, each with both its outputs."""
    uses_reward_model: bool

    def sections(self) -> list[str]:
        columns = ("--id", "id", "--reward", "rating", "--reward-range", "1", "5")
        return [
            paragraph(
                f"Wrote {self.sheet}, with {2 * self.sources:,} outputs to rate: two for each of "
                f"{self.sources:,} sources. The two systems differ on {self.differing:,} of "
                f"{self.lines:,} lines."
            ),
            paragraph(
                "Have the rating column filled in, for example from 1 to 5. One person should rate "
                "both outputs of a source. Give the raters only the sheet, which does not say "
                "which system wrote what."
            ),
            next_step(
                "Next, bring the ratings back and get the verdict",
                command("import", self.sheet, *columns, "--out", self.out),
                command("evaluate", self.out),
            ),
        ]
