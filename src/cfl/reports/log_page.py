"""The page about a user's own log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cfl.evaluation.summaries.example_outputs import Changes, ExampleOutput
from cfl.evaluation.summaries.mean_ratings import MeanRating, Trend
from cfl.logging.scale import Scale
from cfl.logging.schema import TIME, VERSION
from cfl.reports import charts
from cfl.reports.html import Chart, render_template
from cfl.reports.sections import Table, table

GENERATOR_TAG = b'<meta name="generator" content="cfl">'
HEADLINES = {
    None: "No new model was judged",
    "better": "The new model is better",
    "worse": "The new model is worse",
    "cannot tell": "The log cannot tell whether the new model is better",
}
COLUMN_NAMES = {VERSION: "model version", TIME: "time"}


@dataclass(frozen=True)
class PageContent:
    """All that the page says. The answer, evidence and ranking are sections of results."""

    title: str
    summary: str
    scale: Scale
    verdict: str | None
    answer: Sequence[str]
    evidence: Sequence[str]
    ranking: Sequence[str]
    trend: Trend | None
    groups: Mapping[str, Sequence[MeanRating]]
    calibration: Sequence[tuple[float, float]]
    worst: Sequence[ExampleOutput]
    corrected: Sequence[ExampleOutput]
    changes: Changes | None


def log_page(content: PageContent) -> bytes:
    """Draw the charts and tables of a report, and return its HTML."""
    scale, trend, calibration = content.scale, None, None
    if content.trend:
        groups, period = content.trend.groups, content.trend.period
        means = [[scale.unscaled(value) for value in _mean_and_ends(group)] for group in groups]
        svg = charts.over_time([group.name for group in groups], means, scale.name)
        caption = f"The mean rating by {period} (UTC), with its 95% interval"
        trend = {"chart": Chart(caption, svg), "table": _group_table(period, groups, scale)}
    if content.calibration:
        points = [tuple(map(scale.unscaled, point)) for point in content.calibration]
        svg = charts.calibration({"reward model": points}, scale.name)
        calibration = Chart("Predicted and observed ratings", svg)
    tables = [
        _group_table(COLUMN_NAMES.get(column, column), groups, scale)
        for column, groups in content.groups.items()
    ]
    values = vars(content) | {"trend": trend, "calibration": calibration, "groups": tables}
    return render_template("log.html", headline=HEADLINES[content.verdict], **values).encode()


def _mean_and_ends(group: MeanRating) -> tuple[float, float, float]:
    if group.interval is None:
        return group.mean, group.mean, group.mean
    return group.mean, group.interval.low, group.interval.high


def _group_table(name: str, groups: Sequence[MeanRating], scale: Scale) -> Table:
    rows = []
    for group in groups:
        mean, *ends = [scale.rating(value, 0.05) for value in _mean_and_ends(group)]
        interval = " to ".join(sorted(ends, key=float)) if group.interval else "too few"
        rows.append([group.name[:60] or "(none)", group.rows, mean, interval])
    return table(rows, (name, "ratings", "mean", "95% interval"))
