"""Results as tables or as JSON."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cfl.reports.advice import what_next
from cfl.reports.escaping import printable
from cfl.reports.layout import paragraph, plain, table
from cfl.reports.learning_text import anchor_text, bandit_answer, fit_dm_text, learn_text
from cfl.reports.log_text import forget_text, import_text, inspect_text, log_text, serve_text
from cfl.reports.results import shown
from cfl.reports.verdict_text import evaluate_text, review_text

if TYPE_CHECKING:
    from cfl.evaluation.comparison import CompareResult, Score
    from cfl.pipelines.demo import DemoResult
    from cfl.pipelines.experiment import ExperimentResult
    from cfl.pipelines.report import ReportResult
    from cfl.pipelines.samples import SamplesResult


def render(command: str, result: Any, as_json: bool, to_terminal: bool) -> str:
    if as_json:
        return json.dumps(plain(result), indent=1, allow_nan=False) + "\n"
    if command == "translate":
        return "".join((printable(line) if to_terminal else line) + "\n" for line in result)
    return "\n\n".join(sections_of(command, result)) + "\n"


def sections_of(command: str, result: Any) -> list[str]:
    return SECTIONS.get(command, _fields)(result)


def _fields(result: Any) -> list[str]:
    """A row for each simple field that has a value."""
    known = plain(result)
    simple = (
        (k, v)
        for k, v in (known | known.get("feedback", {})).items()
        if isinstance(v, str | int | float)
    )
    return [table((name.replace("_", " "), value) for name, value in simple)]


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
        f"{result.title} from {result.ratings:,} simulated ratings",
        *_compare(result.comparison),
        "Where corrections changed the output: the largest gains, and last the largest loss",
        *(table(plain(example).items()) for example in result.examples),
        f"The same as plain commands, {where}:",
        "\n".join(result.commands),
        f"Report: {printable(result.report)}",
    ]


def report_text(result: ReportResult) -> list[str]:
    answer = paragraph(f"Wrote {result.out}.", result.conclusion)
    return [answer, *what_next(result.next_command)]


def samples_text(result: SamplesResult) -> list[str]:
    answer = f"Wrote sample files to {result.out}. The texts are real, and their users simulated."
    return [paragraph(answer), table(result.files.items())]


def _experiment(result: ExperimentResult) -> list[str]:
    headers, rows = shown(result.rows)
    return [
        printable(result.title),
        table(rows, headers),
        f"{result.sentences:,} {result.split} sentences; means over seeds; p by approximate "
        f"randomisation, the largest of the seeds'\nBLEU {result.signature}",
        f"Report: {printable(result.report)}",
    ]


SECTIONS: dict[str, Callable[[Any], list[str]]] = {
    "fit-dm": fit_dm_text,
    "log": log_text,
    "import": import_text,
    "serve": serve_text,
    "forget": forget_text,
    "report": report_text,
    "samples": samples_text,
    "inspect": inspect_text,
    "evaluate": evaluate_text,
    "review": review_text,
    "learn": learn_text,
    "bandit": lambda result: [
        bandit_answer(result),
        *_fields(replace(result, why_unchanged=None)),
        *anchor_text(result.anchor),
    ],
    "compare": _compare,
    "demo": _demo,
    "experiment": _experiment,
}
