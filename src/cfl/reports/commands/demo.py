"""The result of `cfl demo`."""

from dataclasses import dataclass
from typing import Any

from cfl.reports.commands.compare import CompareResult
from cfl.reports.escaping import printable
from cfl.reports.experiment_table import ChangedOutput
from cfl.reports.result import Result
from cfl.reports.sections import table


@dataclass(frozen=True)
class DemoResult(Result):
    title: str
    ratings: int
    comparison: CompareResult
    examples: list[ChangedOutput]
    commands: list[str]
    out: str | None
    report: str

    def sections(self) -> list[str]:
        where = f"in {printable(self.out)}" if self.out else "in the folder that --out DIR keeps"
        return [
            f"{self.title} from {self.ratings:,} simulated ratings",
            *self.comparison.sections(),
            "Where corrections changed the output: the largest gains, and last the largest loss",
            *(table(vars(example).items()) for example in self.examples),
            f"The same as plain commands, {where}:",
            "\n".join(self.commands),
            f"Report: {printable(self.report)}",
        ]

    def records(self) -> list[dict[str, Any]]:
        return self.comparison.records()
