"""The page about a user's own log."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import pandas as pd

from cfl.evaluation.modes import Evaluation
from cfl.evaluation.summaries.example_outputs import Changes, ExampleOutput, WorstRated
from cfl.evaluation.summaries.mean_ratings import Groups, MeanRating, Overview
from cfl.evaluation.summaries.recurring import RecurringCorrection
from cfl.logging.scale import Scale
from cfl.logging.schema import VERSION
from cfl.reports import charts
from cfl.reports.advice import next_step_sections
from cfl.reports.commands.evaluate import EvaluateResult
from cfl.reports.engines import PRICE_HEADER, PRICED_REQUESTS
from cfl.reports.first_screen import HEADLINES, Advice, mean_text, rating_name, spread_text
from cfl.reports.html import Chart, render_template
from cfl.reports.sections import Table, table
from cfl.reports.wording import rating_cells

GENERATOR_TAG = b'<meta name="generator" content="cfl">'
PLOTTED_ENGINES, RECURRING_SHOWN, RECURRING_EXAMPLES = 20, 100, 10


@dataclass(frozen=True)
class Answer:
    verdict: str | None
    """On a new model, if there is one."""
    advice: Advice | None
    evidence: Sequence[str]
    """Sections of a result."""
    next_command: str


@dataclass(frozen=True)
class OverTime:
    unit: str
    means: Sequence[MeanRating]
    shares: pd.DataFrame | None
    """Of the engines, if the log has several."""


@dataclass(frozen=True)
class PageContent:
    """All that the page says."""

    title: str
    rows: int
    is_implied: bool
    """Whether other feedback stands in for the ratings."""
    scale: Scale
    labels: Mapping[float, str]
    overview: Overview
    answer: Answer
    ranking: Evaluation | None
    recurring: Sequence[RecurringCorrection]
    time_column: str | None
    over_time: OverTime | None
    groups: Groups
    calibration: Sequence[tuple[float, float]]
    worst: WorstRated
    corrected: Sequence[ExampleOutput]
    changes: Changes | None

    @property
    def headline(self) -> str:
        verdict = self.answer.verdict
        return HEADLINES[verdict] if verdict else mean_text(self.overview, self.scale)


def log_page(content: PageContent) -> bytes:
    """Draw the charts and tables of a report, and return its HTML."""
    scale, calibration = content.scale, None
    if content.calibration:
        points = [tuple(map(scale.unscaled, point)) for point in content.calibration]
        svg = charts.calibration({"reward model": points}, scale.name)
        calibration = Chart("Predicted and observed ratings", svg)
    groups = [
        _group_table("model version" if column == VERSION else column, means, scale)
        for column, means in content.groups.by_column.items()
    ]
    page = render_template(
        "log.html",
        page=content,
        title=content.title,
        mean=mean_text(content.overview, scale),
        spread=spread_text(content.overview, scale, content.labels),
        next_step=next_step_sections(content.answer.next_command),
        engines=content.ranking and _engines(content.ranking, content.over_time),
        recurring=_recurring_table(content.recurring[:RECURRING_SHOWN]),
        recurring_examples=content.recurring[:RECURRING_EXAMPLES],
        trend=content.over_time and _trend(content.over_time, scale),
        groups=groups,
        calibration=calibration,
        rating_name=partial(rating_name, scale=scale, labels=content.labels),
    )
    return page.encode()


def _engines(ranking: Evaluation, over_time: OverTime | None) -> dict[str, Any]:
    """The page lays the names out itself, since a chart could not wrap them."""
    scale, plotted = ranking.scale, ranking.systems[:PLOTTED_ENGINES]
    low, high = min(e.value.low for e in plotted), max(e.value.high for e in plotted)
    bars = [
        {
            "name": engine.system,
            "verdict": "leads" if engine.difference is None and not place else engine.verdict,
            "rating": "{} ({})".format(*rating_cells(engine.value, scale, (high - low) / 2)),
            "colour": charts.engine_colour(place),
            "percents": [
                100 * (value - low) / max(high - low, 1e-9)
                for value in (engine.value.low, engine.value.value, engine.value.high)
            ],
        }
        for place, engine in enumerate(plotted)
    ]
    figures, priced = [], [(place, e) for place, e in enumerate(plotted) if e.price is not None]
    if priced:
        points = {
            place: (PRICED_REQUESTS * (e.price or 0), *map(scale.unscaled, astuple(e.value)))
            for place, e in priced
        }
        svg = charts.rating_against_cost(points, PRICE_HEADER, scale.name)
        figures.append(Chart("Rating against cost. The numbers are those of the list above", svg))
    if over_time and over_time.shares is not None and len(over_time.shares) > 1:
        named = [engine.system for engine in plotted[: len(charts.ENGINE_COLOURS)]]
        svg = charts.shares_over_time(over_time.shares.reindex(columns=named, fill_value=0))
        caption = f"Share of the traffic by {over_time.unit} (UTC), in the colours of that list"
        figures.append(Chart(caption, svg))
    sections = EvaluateResult(**vars(ranking)).sections()
    return {"bars": bars, "figures": figures, "sections": sections, "count": len(ranking.systems)}


def _trend(over_time: OverTime, scale: Scale) -> dict[str, Any]:
    groups, chart = over_time.means, None
    if len(groups) > 1:
        means = [[scale.unscaled(value) for value in _mean_and_ends(group)] for group in groups]
        svg = charts.over_time([group.name for group in groups], means, scale.name)
        chart = Chart(f"The mean rating by {over_time.unit} (UTC), with its 95% interval", svg)
    dated = sum(group.rows for group in groups)
    return {"chart": chart, "table": _group_table(over_time.unit, groups, scale), "dated": dated}


def _recurring_table(found: Sequence[RecurringCorrection]) -> Table:
    edits = [one.edit for one in found]
    columns: dict[str, list[Any]] = {
        "the engine wrote": [edit.avoid for edit in edits],
        "editors wrote": [edit.target for edit in edits],
        "for the term": [edit.source for edit in edits],
        "language": [edit.scope.language for edit in edits],
        "changed": [edit.made for edit in edits],
        "left alone": [f"{edit.kept:,}" for edit in edits],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    return table(zip(*columns.values(), strict=True), list(columns))


def _mean_and_ends(group: MeanRating) -> tuple[float, float, float]:
    if group.interval is None:
        return group.mean, group.mean, group.mean
    return group.mean, group.interval.low, group.interval.high


def _group_table(name: str, groups: Sequence[MeanRating], scale: Scale) -> Table:
    rows = []
    for group in groups:
        interval = rating_cells(group.interval, scale, 0.05)[1] if group.interval else "too few"
        rows.append(
            [group.name[:1000] or "(none)", group.rows, scale.rating(group.mean, 0.05), interval]
        )
    return table(rows, (name, "ratings", "mean", "95% interval"))
