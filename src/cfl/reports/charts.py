"""The report's charts, as SVG. They are narrow, so that a phone shows them at full size."""

import io
import math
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
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from cfl.reports.escaping import printable
from cfl.reports.experiment_table import LearnerRow, RunOutcome

WIDTH = 4.8
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    "deterministic": "#0072b2",
    "stochastic": "#e69f00",
    "online": "#009e73",
    "references": "#777777",
}
ENGINE_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
OTHER_COLOUR = "#bbbbbb"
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


def _svg_chart(draw: Callable[..., None]) -> Callable[..., bytes]:
    """Turn a function that draws on axes into one that takes its other arguments and gives SVG."""

    @wraps(draw)
    def svg(*arguments: Any) -> bytes:
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            # The browser sets the text, with fonts of its own.
            warnings.filterwarnings("ignore", "Glyph")
            figure = Figure((WIDTH, 3.2), layout="constrained")
            draw(figure.subplots(), *arguments)
            stream = io.BytesIO()
            figure.savefig(stream, format="svg", metadata={"Date": None})
        return stream.getvalue()

    return svg


def _label(text: str) -> str:
    return textwrap.fill(printable(text), 30, max_lines=2, placeholder="…")


def _legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str], height: float) -> None:
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.set_figheight(height + 0.2 * math.ceil(len(labels) / 2))
    figure.legend(handles, [_label(text) for text in labels], loc="outside lower center", ncols=2)


@_svg_chart
def gains(axes: Axes, rows: Sequence[LearnerRow]) -> None:
    """Draw each learner's BLEU gain as a bar, with its interval."""
    colours = [COLOURS[row.feedback] for row in rows]
    values = [row.gain or 0 for row in rows]
    below = [max((row.gain or 0) - (row.gain_low or 0), 0) for row in rows]
    above = [max((row.gain_high or 0) - (row.gain or 0), 0) for row in rows]
    bars = axes.barh(range(len(rows)), values, xerr=[below, above], color=colours)
    axes.bar_label(bars, [f"{value:+z.2f}" for value in values], padding=3)
    counts = [row.ratings for row in rows if row.ratings]
    budgets_differ = counts and max(counts) > 1.1 * min(counts)
    labels = []
    for row in rows:
        note = f" ({row.ratings:,} ratings)" if budgets_differ and row.ratings else ""
        labels.append(_label(row.learner + note))
    axes.set_yticks(range(len(rows)), labels)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(xlabel="BLEU gain over the logging policy", ylim=(len(rows) - 0.4, -0.6))
    axes.margins(x=0.25)
    used = [name for name, colour in COLOURS.items() if colour in colours]
    _legend(axes, [Patch(color=COLOURS[name]) for name in used], used, 0.8 + 0.3 * len(rows))


@_svg_chart
def curves(axes: Axes, lines: Sequence[Sequence[LearnerRow]], oracle: LearnerRow | None) -> None:
    """Draw BLEU gain against ratings. Each line is one learner's rows, by rising budget."""
    labels = []
    for rows, marker in zip(lines, cycle(MARKERS)):
        ratings, bleu_gains = [row.ratings or 0 for row in rows], [row.gain or 0 for row in rows]
        axes.plot(ratings, bleu_gains, marker=marker, color=COLOURS[rows[0].feedback])
        labels.append(_with_feedback(rows[0]))
    if oracle:
        axes.axhline(oracle.gain or 0, linestyle="--", color=COLOURS["references"])
        labels.append(_with_feedback(oracle))
    axes.set(xlabel="ratings", ylabel="BLEU gain", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _legend(axes, axes.get_lines(), labels, 3.0)


def _with_feedback(row: LearnerRow) -> str:
    return row.learner if row.feedback in row.learner else f"{row.learner} ({row.feedback})"


@_svg_chart
def weights(axes: Axes, runs: Sequence[RunOutcome], name: str, meaning: str) -> None:
    """Draw the named statistic of the importance weights at each step, dashed if degenerate."""
    palette = matplotlib.colormaps["tab10"]
    for index, run in enumerate(runs):
        steps, values = [row["step"] for row in run.weights], [row[name] for row in run.weights]
        axes.plot(steps, values, "--" if run.degeneracy else "-", color=palette(index % 10))
    axes.set(xlabel="step", ylabel=meaning, ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(axes, axes.get_lines(), [run.learner for run in runs], 2.6)


@_svg_chart
def calibration(
    axes: Axes, points: Mapping[str, Sequence[tuple[float, float]]], noun: str = "reward"
) -> None:
    """Draw each named reward model's (predicted, observed) points, beside the diagonal."""
    for pairs, marker in zip(points.values(), cycle(MARKERS)):
        axes.plot([x for x, _ in pairs], [y for _, y in pairs], marker=marker)
    middle = sum(axes.get_xlim()) / 2
    axes.axline((middle, middle), slope=1, linestyle="--", color=COLOURS["references"])
    axes.set(xlabel=_label(f"predicted {noun}"), ylabel=_label(f"observed {noun}"))
    _legend(axes, axes.get_lines(), [*points, "perfect"], 3.0)


@_svg_chart
def over_time(
    axes: Axes, labels: Sequence[str], means: Sequence[Sequence[float]], noun: str
) -> None:
    """Draw a (mean, low, high) at each date in `labels`."""
    values, lows, highs = zip(*means, strict=True)
    starts = date2num(pd.to_datetime(list(labels)))
    axes.plot(starts, values, "o", color=COLOURS["deterministic"], markersize=4)
    axes.vlines(starts, lows, highs, color=COLOURS["deterministic"], alpha=0.45)
    _show_dates(axes)
    axes.set(ylabel=_label(noun))


def _show_dates(axes: Axes) -> None:
    locator = AutoDateLocator(minticks=1, maxticks=7)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def engine_colour(place: int) -> str:
    return ENGINE_COLOURS[place] if place < len(ENGINE_COLOURS) else OTHER_COLOUR


@_svg_chart
def rating_against_cost(
    axes: Axes, points: Mapping[int, Sequence[float]], price_noun: str, noun: str
) -> None:
    """Draw each engine's (price, mean, low, high), by its place in the ranking."""
    for place, (price, mean, low, high) in points.items():
        axes.plot([price, price], [low, high], color=engine_colour(place), alpha=0.6)
        axes.plot(price, mean, "o", color=engine_colour(place))
        axes.annotate(
            str(place + 1), (price, mean), (6, 0), textcoords="offset points", va="center"
        )
    prices = [price for price, *_ in points.values()]
    if 0 < 10 * min(prices) < max(prices):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.set_xlim(0, 1.15 * max(prices) or 1)
    axes.set(xlabel=price_noun, ylabel=_label(noun))


@_svg_chart
def shares_over_time(axes: Axes, shares: pd.DataFrame) -> None:
    """Stack the columns, in the order of the ranking, over the dates in the index."""
    starts = date2num(pd.to_datetime(shares.index))
    colours = [engine_colour(place) for place in range(shares.shape[1])]
    layers = [*shares.to_numpy().T, 1 - shares.to_numpy().sum(1)]
    axes.stackplot(starts, layers, colors=[*colours, OTHER_COLOUR])
    _show_dates(axes)
    axes.set(xlim=(starts[0], starts[-1]), ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
