"""The result of `cfl forget`."""

from dataclasses import dataclass

from cfl.policies.saved_models import Learned
from cfl.reports.result import Result
from cfl.reports.sections import paragraph, table
from cfl.texts import counted


@dataclass(frozen=True)
class ForgetResult(Result):
    log: str
    forgotten: int
    """The rows that were removed or, in a dry run, that would be."""
    rows: int
    """Those that are left."""
    unknown_ids: int
    """Ids that the log never had. No import will add them."""
    dry_run: bool
    models: list[Learned]
    """Those that learned from the rows. If there are none, from the rows of the run before."""

    def sections(self) -> list[str]:
        rows, left = counted(self.forgotten, "row"), counted(self.rows, "row")
        answer = f"Removed {rows} from {self.log} for good, which leaves {left}."
        if self.dry_run:
            answer = f"This would remove {rows} from {self.log}, and leave {left}."
        elif not self.forgotten:
            answer = f"None of the rows of {self.log} matches. It holds {left}."
        if self.unknown_ids:
            answer += f" The log never had {self.unknown_ids:,} of the ids."
        if not self.models:
            nobody = "No model in the log, beside it or saved on this machine learned from them."
            return [paragraph(answer, nobody if self.forgotten else None)]
        which = "them" if self.forgotten else "the rows that were forgotten last"
        unlisted = "perhaps: it does not list its rows"
        models = [
            (
                learned.model,
                counted(learned.rows, "row") if learned.rows else unlisted,
                f"{learned.erased:,} now erased from its memory" if learned.erased else "",
            )
            for learned in self.models
        ]
        return [
            paragraph(answer, f"These models learned from {which}:"),
            table(models),
            paragraph(
                "To be rid of what they learned, serve a model that is not listed, learn again, "
                "and delete them."
            ),
        ]
