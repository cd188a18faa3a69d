"""The result of `cfl serve`."""

from dataclasses import dataclass, field

from cfl.reports.advice import what_next
from cfl.reports.layout import paragraph
from cfl.reports.result import Result


@dataclass(frozen=True)
class ServeResult(Result):
    out: str
    rows: int
    rated: int
    next_command: str
    is_model_busy: bool = field(default=False, metadata={"json": False})

    def sections(self) -> list[str]:
        size = f"{self.out} holds {self.rows:,} rows, {self.rated:,} of them rated."
        return [paragraph("The server has stopped.", size), *what_next(self.next_command)]
