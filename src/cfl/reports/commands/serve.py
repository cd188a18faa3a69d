"""The result of `cfl serve`."""

from dataclasses import dataclass, field

from cfl.reports.advice import next_step_sections
from cfl.reports.result import Result
from cfl.reports.sections import paragraph


@dataclass(frozen=True)
class ServeResult(Result):
    out: str
    rows: int
    rated: int
    next_command: str
    is_model_busy: bool = field(default=False, metadata={"json": False})

    def sections(self) -> list[str]:
        size = f"{self.out} holds {self.rows:,} rows, {self.rated:,} of them rated."
        return [paragraph("The server has stopped.", size), *next_step_sections(self.next_command)]
