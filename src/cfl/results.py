"""What every command's result can do in a notebook."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# Results are made at every level and shown from the top, so this is looked up by name.
VIEWS = "cfl.reports.notebook"


class Result:
    def to_frame(self) -> "pd.DataFrame":
        """A row for each system, engine, group or estimate; for other results, one row."""
        return resolve_name(VIEWS).as_frame(self)

    def _repr_html_(self) -> str:
        return resolve_name(VIEWS).as_html(self)
