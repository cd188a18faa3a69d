"""The result of `cfl report`."""

from dataclasses import dataclass

from cfl.reports.advice import next_step_sections
from cfl.reports.result import Result
from cfl.reports.sections import paragraph


@dataclass(frozen=True)
class ReportResult(Result):
    out: str
    rows: int
    rated: int
    verdict: str | None
    """On the policy, or on a server's latest A/B test."""
    conclusion: str
    next_command: str

    def sections(self) -> list[str]:
        answer = paragraph(f"Wrote {self.out}.", self.conclusion)
        return [answer, *next_step_sections(self.next_command)]
