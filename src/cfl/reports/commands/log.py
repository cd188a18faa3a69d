"""The result of `cfl log`."""

from dataclasses import dataclass, field

from cfl.reports.advice import next_step_sections
from cfl.reports.result import Result
from cfl.reports.sections import paragraph, table
from cfl.reports.wording import log_size_text


@dataclass(frozen=True)
class LogResult(Result):
    out: str
    rows: int
    rated: int
    mode: str
    mean_reward: float | None
    reward: str | None
    """The signature of the simulated feedback."""
    feedback: dict[str, int] = field(default_factory=dict)
    """The rows that have each other kind of it."""
    added: int | None = None
    """Where the rows joined an earlier log. The other counts are of that whole log."""
    next_command: str = ""

    def sections(self) -> list[str]:
        done = f"Added {self.added:,} rows to" if self.added else "The log is in"
        sections = [
            paragraph(f"{done} {self.out}.", log_size_text(self.mode, self.rows, self.rated))
        ]
        facts = {"mean reward": self.mean_reward, "feedback": self.reward, **self.feedback}
        if known := [(label, value) for label, value in facts.items() if value is not None]:
            sections.append(table(known))
        return sections + next_step_sections(self.next_command)
