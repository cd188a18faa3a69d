"""What every command's result can do: read as text, show in a notebook, and end the process."""

import math
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

from cfl.reports.sections import table

if TYPE_CHECKING:
    import pandas as pd

# 1 is for errors, and 2 for a wrong command line.
VERDICT_EXIT_STATUS = {"better": 0, "cannot tell": 3, "worse": 4}


class Result:
    """The base of the dataclasses that commands give back."""

    is_model_busy: bool = False
    """Whether a thread still works on a request that nobody waits for any more."""

    def sections(self) -> list[str]:
        """Return its paragraphs and tables: by default, a row for each simple field."""
        rows = [
            (name.replace("_", " "), value)
            for name, value in json_values(self).items()
            if isinstance(value, str | int | float)
        ]
        return [table(rows)]

    def exit_status(self, by_verdict: bool) -> int:
        """Return the command's exit status. `by_verdict` says whether --exit-code was given."""
        return 0

    def records(self) -> list[dict[str, Any]]:
        """Return the rows of `to_frame`, as JSON values."""
        return [json_values(self)]

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each system, engine, group or estimate; for other results, one row.

        Nested fields become columns such as `bleu.gain`.
        """
        import pandas as pd

        return pd.json_normalize(self.records())

    def _repr_html_(self) -> str:
        from cfl.reports.html import render_template

        return render_template("notebook.html", sections=self.sections())


def json_values(value: Any) -> Any:
    """Turn a result, or a part of one, into what --json prints. NaN and infinity become None."""
    if is_dataclass(value):
        names = [field.name for field in fields(value) if field.metadata.get("json", True)]
        return {name: json_values(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: json_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_values(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
