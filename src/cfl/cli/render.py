"""Results as tables or as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from cfl.support.text import printable

if TYPE_CHECKING:
    from cfl.pipelines.compare import CompareResult, Score
    from cfl.pipelines.demo import DemoResult
    from cfl.pipelines.fit_dm import FitDmResult
    from cfl.pipelines.learn import LearnResult

IMPORTANCES_SHOWN = 12


def render(command: str, result: Any, as_json: bool, to_terminal: bool) -> str:
    if as_json:
        return json.dumps(plain(result), indent=1, allow_nan=False) + "\n"
    if command == "translate":
        return "".join((printable(line) if to_terminal else line) + "\n" for line in result)
    return "\n\n".join(SECTIONS.get(command, _fields)(result)) + "\n"


def plain(value: Any) -> Any:
    if is_dataclass(value):
        shown = (item for item in fields(value) if item.metadata.get("json", True))
        return {item.name: plain(getattr(value, item.name)) for item in shown}
    if isinstance(value, dict):
        return {key: plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [plain(one) for one in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else printable(str(value))


def table(rows: Iterable[Sequence[Any]], headers: Sequence[str] = ()) -> str:
    cells = [[cell(value) for value in row] for row in rows]
    align = ["left", *["right"] * (len(headers) - 1)] if headers and cells else None
    return tabulate(
        cells, headers, "simple" if headers else "plain", disable_numparse=True, colalign=align
    )


def _fields(result: Any) -> list[str]:
    """A row for each simple field that has a value."""
    simple = ((k, v) for k, v in plain(result).items() if isinstance(v, str | int | float))
    return [table((name.replace("_", " "), value) for name, value in simple)]


def _learn(result: LearnResult) -> list[str]:
    sections = _fields(result)
    if drift := result.drift:
        sections.append(
            f"The network's log-probabilities differ from the log's by {drift.per_token:.2g} a "
            f"token, {drift.per_output:.2g} an output."
        )
    return sections


def _fit_dm(result: FitDmResult) -> list[str]:
    fit = result.out_of_fold
    return [
        *_fields(result),
        table(
            [("out of fold", fit.rows, fit.rmse, fit.rmse_of_mean, fit.correlation)],
            ("", "rows", "RMSE", "RMSE of the mean", "correlation"),
        ),
        table(
            [(name, f"{share:.3f}") for name, share in result.importances.items()][
                :IMPORTANCES_SHOWN
            ],
            ("feature", "importance"),
        ),
    ]


def _compare(result: CompareResult) -> list[str]:
    def cells(score: Score) -> list[str]:
        against = ["", ""] if score.gain is None else [f"{score.gain:+.2f}", f"{score.p_value:.4f}"]
        return [f"{score.value:.2f}", *against]

    rows = [[system.policy, *cells(system.bleu), *cells(system.chrf)] for system in result.systems]
    return [
        table(rows, ("policy", "BLEU", "gain", "p", "chrF", "gain", "p")),
        f"{result.sentences:,} sentences; p by approximate randomisation against the first row, "
        f"{result.trials:,} trials\n"
        f"BLEU {result.signatures['bleu']}\nchrF {result.signatures['chrf']}",
    ]


def _demo(result: DemoResult) -> list[str]:
    where = f"in {printable(result.out)}" if result.out else "in the folder that --out DIR keeps"
    return [
        f"t5-small, English to French, adapted to software strings from {result.ratings:,} "
        "simulated ratings",
        *_compare(result.comparison),
        "Where DC changed the output: its largest gains, and last its largest loss",
        *(table(plain(example).items()) for example in result.examples),
        f"The same as plain commands, {where}:",
        "\n".join(result.commands),
    ]


SECTIONS: dict[str, Callable[[Any], list[str]]] = {
    "fit-dm": _fit_dm,
    "learn": _learn,
    "compare": _compare,
    "demo": _demo,
}
