"""Results as a notebook shows them, and as DataFrames."""

import re
from typing import Any

import pandas as pd

from cfl.reports.html import filled
from cfl.reports.layout import plain
from cfl.reports.terminal import sections_of


def as_html(result: Any) -> str:
    return filled("notebook.html", sections=sections_of(_command_of(result), result))


def as_frame(result: Any) -> pd.DataFrame:
    """Nested fields become columns such as `bleu.gain`."""
    return pd.json_normalize(_rows(_command_of(result), plain(result)))


def _command_of(result: Any) -> str:
    return "-".join(re.findall("[A-Z][a-z]+", type(result).__name__)[:-1]).lower()


def _rows(command: str, found: dict[str, Any]) -> list[dict[str, Any]]:
    if command == "demo":
        return found["comparison"]["systems"]
    if command == "experiment":
        return found["rows"]
    if command in ("compare", "evaluate") and found["systems"]:
        return found["systems"]
    if command == "evaluate" and found["groups"]:
        return [{"group": name, **group} for name, group in found["groups"].items()]
    if command == "evaluate":
        estimates = {"logging": found["logging_value"], **found["estimates"]}
        gains = {name: {"gain": gain} for name, gain in found["differences"].items()}
        return [{"estimate": k, **value, **gains.get(k, {})} for k, value in estimates.items()]
    return [found]
