"""The result of `cfl experiment`."""

from dataclasses import dataclass
from typing import Any

from cfl.reports.escaping import printable
from cfl.reports.experiment_table import LearnerRow, readable_table
from cfl.reports.result import Result, json_values
from cfl.reports.sections import table


@dataclass(frozen=True)
class ExperimentResult(Result):
    title: str
    split: str
    sentences: int
    signature: str
    rows: list[LearnerRow]
    report: str

    def sections(self) -> list[str]:
        headers, rows = readable_table(self.rows)
        return [
            printable(self.title),
            table(rows, headers),
            f"{self.sentences:,} {self.split} sentences; means over seeds; p by approximate "
            f"randomisation, the largest of the seeds'\nBLEU {self.signature}",
            f"Report: {printable(self.report)}",
        ]

    def records(self) -> list[dict[str, Any]]:
        return json_values(self.rows)
