"""A command's result as the terminal gets it."""

import json
from collections.abc import Sequence

from cfl.reports.escaping import printable
from cfl.reports.layout import plain
from cfl.reports.result import Result


def render(result: Result | Sequence[str], as_json: bool, to_terminal: bool) -> str:
    """Give a result, or the lines of `translate`, as text or as JSON."""
    if as_json:
        return json.dumps(plain(result), indent=1, allow_nan=False) + "\n"
    if isinstance(result, Result):
        return "\n\n".join(result.sections()) + "\n"
    return "".join((printable(line) if to_terminal else line) + "\n" for line in result)
