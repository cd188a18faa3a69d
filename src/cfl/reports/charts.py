"""The report's charts, as SVG. They are narrow, so that a phone shows them at full size."""

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from itertools import cycle
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from cfl.reports.escaping import printable
from cfl.reports.experiment_table import Outcome, Row, feedback_of

WIDTH = 4.8
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    "deterministic": "#0072b2",
    "stochastic": "#e69f00",
    "online": "#009e73",
    "references": "#777777",
}
MARKERS = "os^Dv<>P"
STYLE = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cfl",
}


def chart(draw: Callable[..., None]) -> Callable[..., bytes]:
    @wraps(draw)
    def svg(*arguments: Any) -> bytes:
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            # The browser sets the text, with fonts of its own.
            warnings.filterwarnings("ignore", "Glyph")
            figure = Figure((WIDTH, 3.2), layout="constrained")
            draw(figure.subplots(), *arguments)
            figure.savefig(stream := io.BytesIO(), format="svg", metadata={"Date": None})
        return stream.getvalue()

    return svg


def _label(text: str) -> str:
    return textwrap.fill(printable(text), 30, max_lines=2, placeholder="…")


def _legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str], height: float) -> None:
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.set_figheight(height + 0.2 * -(-len(labels) // 2))
    figure.legend(handles, [_label(text) for text in labels], loc="outside lower center", ncols=2)


@chart
def gains(axes: Axes, rows: Sequence[Row]) -> None:
    colours = [COLOURS[feedback_of(row)] for row in rows]
    values = [row.gain or 0 for row in rows]
    below = [max((row.gain or 0) - (row.gain_low or 0), 0) for row in rows]
    above = [max((row.gain_high or 0) - (row.gain or 0), 0) for row in rows]
    bars = axes.barh(range(len(rows)), values, xerr=[below, above], color=colours)
    axes.bar_label(bars, [f"{value:+z.2f}" for value in values], padding=3)
    counts = [row.ratings for row in rows if row.ratings]
    unequal = bool(counts) and max(counts) > 1.1 * min(counts)
    notes = [f" ({row.ratings:,} ratings)" if unequal and row.ratings else "" for row in rows]
    labels = [_label(row.learner + note) for row, note in zip(rows, notes, strict=True)]
    axes.set_yticks(range(len(rows)), labels)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(xlabel="BLEU gain over the logging policy", ylim=(len(rows) - 0.4, -0.6))
    axes.margins(x=0.25)
    used = [name for name, colour in COLOURS.items() if colour in colours]
    _legend(axes, [Patch(color=COLOURS[name]) for name in used], used, 0.8 + 0.3 * len(rows))


@chart
def curves(axes: Axes, lines: Sequence[Sequence[Row]], oracle: Row | None) -> None:
    labels = []
    for rows, marker in zip(lines, cycle(MARKERS)):
        points = sorted((row.ratings or 0, row.gain or 0) for row in rows)
        feedback = feedback_of(rows[0])
        axes.plot(*zip(*points, strict=True), marker=marker, color=COLOURS[feedback])
        labels.append(_with_feedback(rows[0]))
    if oracle:
        axes.axhline(oracle.gain or 0, linestyle="--", color=COLOURS["references"])
        labels.append(_with_feedback(oracle))
    axes.set(xlabel="ratings", ylabel="BLEU gain", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _legend(axes, axes.get_lines(), labels, 3.0)


def _with_feedback(row: Row) -> str:
    feedback = feedback_of(row)
    return row.learner if feedback in row.learner else f"{row.learner} ({feedback})"


@chart
def weights(axes: Axes, runs: Sequence[Outcome], name: str, meaning: str) -> None:
    palette = matplotlib.colormaps["tab10"]
    for index, run in enumerate(runs):
        steps, values = ([row[key] for row in run.weights] for key in ("step", name))
        axes.plot(steps, values, "--" if run.degeneracy else "-", color=palette(index % 10))
    axes.set(xlabel="step", ylabel=meaning, ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(axes, axes.get_lines(), [run.learner for run in runs], 2.6)


@chart
def calibration(
    axes: Axes, points: Mapping[str, Sequence[tuple[float, float]]], noun: str = "reward"
) -> None:
    for pairs, marker in zip(points.values(), cycle(MARKERS)):
        axes.plot(*zip(*pairs, strict=True), marker=marker)
    middle = sum(axes.get_xlim()) / 2
    axes.axline((middle, middle), slope=1, linestyle="--", color=COLOURS["references"])
    axes.set(xlabel=_label(f"predicted {noun}"), ylabel=_label(f"observed {noun}"))
    _legend(axes, axes.get_lines(), [*points, "perfect"], 3.0)


@chart
def over_time(
    axes: Axes, labels: Sequence[str], means: Sequence[Sequence[float]], noun: str
) -> None:
    """Each mean comes with the ends of its interval."""
    values, lows, highs = zip(*means, strict=True)
    starts = date2num(pd.to_datetime(list(labels)))
    axes.plot(starts, values, "o", color=COLOURS["deterministic"], markersize=4)
    axes.vlines(starts, lows, highs, color=COLOURS["deterministic"], alpha=0.45)
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=7))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.set(ylabel=_label(noun))
