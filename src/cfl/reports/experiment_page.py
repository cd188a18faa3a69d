"""The page about an experiment."""

from collections.abc import Iterator, Sequence

from cfl.reports import charts
from cfl.reports.experiment_table import (
    ExperimentReport,
    LearnerRow,
    RunOutcome,
    by_learner,
    readable_table,
)
from cfl.reports.html import Chart, render_template
from cfl.storage.folder import Folder

WEIGHT_CHARTS = {"mean_weight": "mean weight", "effective_share": "effective share of rows"}
# Fewer runs than this make no curve.
CURVE_POINTS = 3
OPENINGS = {"offline": "From a log", "online": "Online", "oracle": "With references"}


def write_report(
    report: ExperimentReport, rows: Sequence[LearnerRow], folder: Folder, suffix: str = ""
) -> str:
    """Write the page and its first chart, and return the page's path."""
    learned: dict[str, list[LearnerRow]] = {}
    for row in rows:
        if row.kind != "logging":
            learned.setdefault(row.policy, []).append(row)
    gains, curves, conclusions, calibrations = [], [], [], []
    for policy, policy_rows in learned.items():
        gains.append(Chart(policy, charts.gains(_at_full_budget(policy_rows))))
        curves += _curve_charts(policy, policy_rows)
        conclusions.append(_conclusion(policy, policy_rows))
    if report.calibrations:
        calibrations.append(Chart("Reward model", charts.calibration(report.calibrations)))
    offline = [seeds[0] for seeds in by_learner(report.outcomes) if seeds[0].weights]
    page = render_template(
        "experiment.html",
        report=report,
        table=readable_table(rows),
        gains=gains,
        curves=curves,
        weights=list(_weight_charts(offline)),
        runs=offline,
        calibrations=calibrations,
        conclusions=conclusions,
    )
    folder.write(f"gains{suffix}.svg", gains[0].svg)
    folder.write(f"report{suffix}.html", page.encode())
    return f"{folder}/report{suffix}.html"


def _rows_by_budget(rows: Sequence[LearnerRow]) -> list[list[LearnerRow]]:
    """The rows of each learner, by rising budget."""
    lines: dict[tuple[str, str, str], list[LearnerRow]] = {}
    for row in rows:
        lines.setdefault((row.kind, row.learner, row.mode), []).append(row)
    return [sorted(line, key=lambda row: row.ratings or 0) for line in lines.values()]


def _at_full_budget(rows: Sequence[LearnerRow]) -> list[LearnerRow]:
    order = ["deterministic", "stochastic", ""]
    return sorted(
        (line[-1] for line in _rows_by_budget(rows)), key=lambda row: order.index(row.mode)
    )


def _conclusion(policy: str, rows: Sequence[LearnerRow]) -> str:
    """The best learner of each kind, and whether its gain is more than chance."""
    sentences = [f"{policy}:"]
    for kind, opening in OPENINGS.items():
        rivals = [row for row in _at_full_budget(rows) if row.kind == kind]
        if rivals:
            best = max(rivals, key=lambda row: row.gain or 0)
            among = f", the best of {len(rivals)}," if len(rivals) > 1 else ""
            is_clear = best.p_value is not None and best.p_value < 0.05
            doubt = "" if is_clear else ", which could be chance"
            sentences.append(
                f"{opening}, {best.learner}{among} changes BLEU by {best.gain or 0:+z.2f}{doubt}."
            )
    return " ".join(sentences)


def _curve_charts(policy: str, rows: Sequence[LearnerRow]) -> list[Chart]:
    lines = [
        line for line in _rows_by_budget(rows) if len(line) >= CURVE_POINTS and line[0].ratings
    ]
    oracles = [row for row in rows if row.kind == "oracle"]
    best_oracle = max(oracles, key=lambda row: row.bleu, default=None)
    return [Chart(policy, charts.curves(lines, best_oracle))] if lines else []


def _weight_charts(runs: Sequence[RunOutcome]) -> Iterator[Chart]:
    """Each learner's run with the most ratings. Networks take many more steps, so they go apart."""
    groups: dict[tuple[str, str, str], dict[str, RunOutcome]] = {}
    for run in sorted(runs, key=lambda run: run.ratings or 0):
        groups.setdefault((run.policy, run.mode, run.family), {})[run.learner] = run
    for (policy, mode, family), learners in groups.items():
        for name, meaning in WEIGHT_CHARTS.items():
            svg = charts.weights(list(learners.values()), name, meaning)
            yield Chart(f"{policy}, {mode} log, {family}: {meaning}", svg)
