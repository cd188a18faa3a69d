"""The result of `cfl samples`."""

from dataclasses import dataclass

from cfl.reports.result import Result
from cfl.reports.sections import paragraph, table


@dataclass(frozen=True)
class SamplesResult(Result):
    out: str
    files: dict[str, str]
    """What each file contains, by its name."""

    def sections(self) -> list[str]:
        answer = f"Wrote sample files to {self.out}. The texts are real, and their users simulated."
        return [paragraph(answer), table(self.files.items())]
