"""The page about a user's own log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cfl.evaluation.cases import Case, Changes
from cfl.evaluation.overview import Group, Trend
from cfl.logging.scale import Scale
from cfl.logging.schema import TIME, VERSION
from cfl.reports import charts
from cfl.reports.html import Chart, filled
from cfl.reports.layout import Table, table

SIGNATURE = b'<meta name="generator" content="cfl">'
HEADLINES = {
    None: "No new model was judged",
    "better": "The new model is better",
    "worse": "The new model is worse",
    "cannot tell": "The log cannot tell whether the new model is better",
}
COLUMN_NAMES = {VERSION: "model version", TIME: "time"}


@dataclass(frozen=True)
class PageContent:
    title: str
    summary: str
    scale: Scale
    verdict: str | None
    answer: Sequence[str]
    evidence: Sequence[str]
    ranking: Sequence[str]
    """These three are sections, as a terminal shows them."""
    trend: Trend | None
    groups: Mapping[str, Sequence[Group]]
    calibration: Sequence[tuple[float, float]]
    worst: Sequence[Case]
    corrected: Sequence[Case]
    changes: Changes | None


def log_page(found: PageContent) -> bytes:
    scale, trend, calibration = found.scale, None, None
    if found.trend:
        groups, period = found.trend.groups, found.trend.period
        means = [[scale.unscaled(one) for one in _with_ends(group)] for group in groups]
        svg = charts.over_time([group.name for group in groups], means, scale.name)
        caption = f"The mean rating by {period} (UTC), with its 95% interval"
        trend = {"chart": Chart(caption, svg), "table": _table(period, groups, scale)}
    if found.calibration:
        points = {"reward model": [tuple(map(scale.unscaled, p)) for p in found.calibration]}
        svg = charts.calibration(points, scale.name)
        calibration = Chart("Predicted and observed ratings", svg)
    drawn = {
        "headline": HEADLINES[found.verdict],
        "trend": trend,
        "calibration": calibration,
        "groups": [_table(COLUMN_NAMES.get(k, k), own, scale) for k, own in found.groups.items()],
    }
    return filled("log.html", **vars(found) | drawn).encode()


def _with_ends(group: Group) -> tuple[float, float, float]:
    ends = (group.interval.low, group.interval.high) if group.interval else (group.mean,) * 2
    return group.mean, *ends


def _table(name: str, groups: Sequence[Group], scale: Scale) -> Table:
    rows = []
    for group in groups:
        mean, *ends = (scale.rating(one, 0.05) for one in _with_ends(group))
        interval = " to ".join(sorted(ends, key=float)) if group.interval else "too few"
        rows.append([group.name[:60] or "(none)", group.rows, mean, interval])
    return table(rows, (name, "ratings", "mean", "95% interval"))
