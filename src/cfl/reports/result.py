"""What every command's result can do: read as text, and show in a notebook."""

from typing import TYPE_CHECKING, Any

from cfl.reports.layout import plain, table

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """The base of the dataclasses that commands give back."""

    def sections(self) -> list[str]:
        """Its paragraphs and tables. By default, a row for each simple field that has a value."""
        fields = plain(self).items()
        simple = [(name, value) for name, value in fields if isinstance(value, str | int | float)]
        return [table((name.replace("_", " "), value) for name, value in simple)]

    def records(self) -> list[dict[str, Any]]:
        """The rows of `to_frame`, as JSON values."""
        return [plain(self)]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each system, engine, group or estimate; for other results, one row.

        Nested fields become columns such as `bleu.gain`.
        """
        import pandas as pd

        return pd.json_normalize(self.records())

    def _repr_html_(self) -> str:
        from cfl.reports.html import filled

        return filled("notebook.html", sections=self.sections())
