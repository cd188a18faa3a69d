"""An experiment's report."""

from collections.abc import Iterator, Sequence

from cfl.reports import charts
from cfl.reports.experiment_table import Outcome, Report, Row, by_learner, shown
from cfl.reports.html import Chart, filled
from cfl.storage.folder import Folder

WEIGHT_CHARTS = {"mean_weight": "mean weight", "effective_share": "effective share of rows"}
# Fewer runs than this make no curve.
CURVE_POINTS = 3
MEANS = {"offline": "From a log", "online": "Online", "oracle": "With references"}


def write_report(report: Report, rows: Sequence[Row], folder: Folder, suffix: str = "") -> str:
    """Write the page and its first chart, and return the page's path."""
    learned = {
        policy: own
        for policy in dict.fromkeys(row.policy for row in rows)
        if (own := [row for row in rows if row.policy == policy and row.kind != "logging"])
    }
    gains = [Chart(policy, charts.gains(_at_full_budget(own))) for policy, own in learned.items()]
    offline = [seeds[0] for seeds in by_learner(report.outcomes) if seeds[0].weights]
    page = filled(
        "experiment.html",
        report=report,
        table=shown(rows),
        gains=gains,
        curves=[chart for policy, own in learned.items() for chart in _curves(policy, own)],
        weights=list(_weights(offline)),
        runs=offline,
        calibrations=[Chart("Reward model", charts.calibration(report.calibrations))]
        if report.calibrations
        else [],
        conclusions=[_conclusion(policy, own) for policy, own in learned.items()],
    )
    folder.write(f"gains{suffix}.svg", gains[0].svg)
    folder.write(f"report{suffix}.html", page.encode())
    return f"{folder}/report{suffix}.html"


def _lines(rows: Sequence[Row]) -> list[list[Row]]:
    """The rows of each learner, by rising budget."""
    lines: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        lines.setdefault((row.kind, row.learner, row.mode), []).append(row)
    return [sorted(line, key=lambda row: row.ratings or 0) for line in lines.values()]


def _at_full_budget(rows: Sequence[Row]) -> list[Row]:
    order = ["deterministic", "stochastic", ""]
    return sorted((line[-1] for line in _lines(rows)), key=lambda row: order.index(row.mode))


def _conclusion(policy: str, rows: Sequence[Row]) -> str:
    """The best learner of each kind, and whether its gain is more than chance."""
    said = []
    for kind, means in MEANS.items():
        own = [row for row in _at_full_budget(rows) if row.kind == kind]
        if best := max(own, key=lambda row: row.gain or 0, default=None):
            is_clear = best.p_value is not None and best.p_value < 0.05
            among = f", the best of {len(own)}," * (len(own) > 1)
            said.append(
                f"{means}, {best.learner}{among} changes BLEU by {best.gain or 0:+z.2f}"
                f"{'' if is_clear else ', which could be chance'}."
            )
    return " ".join([f"{policy}:", *said])


def _curves(policy: str, rows: Sequence[Row]) -> Iterator[Chart]:
    lines = [line for line in _lines(rows) if len(line) >= CURVE_POINTS and line[0].ratings]
    oracles = [row for row in rows if row.kind == "oracle"]
    if lines:
        yield Chart(policy, charts.curves(lines, max(oracles, key=lambda r: r.bleu, default=None)))


def _weights(runs: Sequence[Outcome]) -> Iterator[Chart]:
    """Each learner's run with the most ratings. Networks take many more steps, so they go apart."""
    groups: dict[tuple[str, str, str], dict[str, Outcome]] = {}
    for run in sorted(runs, key=lambda run: run.ratings or 0):
        groups.setdefault((run.policy, run.mode, run.family), {})[run.learner] = run
    for (policy, mode, family), own in groups.items():
        for name, meaning in WEIGHT_CHARTS.items():
            svg = charts.weights(list(own.values()), name, meaning)
            yield Chart(f"{policy}, {mode} log, {family}: {meaning}", svg)
