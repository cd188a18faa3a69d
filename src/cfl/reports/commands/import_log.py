"""The result of `cfl import`."""

from dataclasses import dataclass, field

from cfl.reports.advice import next_step_sections
from cfl.reports.result import Result
from cfl.reports.sections import paragraph
from cfl.reports.wording import log_size_text
from cfl.texts import in_words


@dataclass(frozen=True)
class ImportResult(Result):
    out: str
    mode: str
    read: int
    filtered_out: int
    added: int
    ratings_joined: int
    repeated: int
    """Rows that the log, or an earlier line, already had."""
    unknown_ids: int
    """Ratings for which the log has no row."""
    rows: int
    unrated: int
    """These two count the whole log."""
    feedback: dict[str, int] = field(default_factory=dict)
    """The rows that got each other kind of feedback."""
    next_command: str = ""
    forgotten: int = 0
    """Rows that were left out, because the log has forgotten their ids."""
    unreadable: int = 0
    """Records that a preset left out, such as chats with images."""

    def sections(self) -> list[str]:
        added = {"rows": self.added, "ratings": self.ratings_joined, **self.feedback}
        left_out = {
            "left out by --where": self.filtered_out,
            "that cannot be imported": self.unreadable,
            "in the log already": self.repeated,
            "with an id that the log lacks": self.unknown_ids,
            "with an id that the log has forgotten": self.forgotten,
        }
        answer = paragraph(
            f"Added {_counts_text(added) or 'nothing'} to {self.out}.",
            log_size_text(self.mode, self.rows, self.rows - self.unrated),
            f"Of {self.read:,} rows read, there were {_counts_text(left_out)}."
            if any(left_out.values())
            else None,
        )
        return [answer, *next_step_sections(self.next_command)]


def _counts_text(counts: dict[str, int]) -> str:
    return in_words([f"{count:,} {name}" for name, count in counts.items() if count])
