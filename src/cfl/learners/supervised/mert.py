"""Minimum error rate training (Och 2003): exact line searches on corpus BLEU."""

import numpy as np
from numpy.typing import NDArray

from cfl.features.tokens import Indices
from cfl.rewards.corpus_metrics import bleu_of_totals
from cfl.runtime.progress import tracked

Floats = NDArray[np.float64]
MAX_ROUNDS = 10
MIN_GAIN = 0.01


def mert(
    base: Floats, features: Floats, statistics: Floats, row: Indices, seed: int
) -> tuple[Floats, list[float]]:
    """Find the weights under which `base + features @ weights` picks the best corpus.

    For N candidates, `base` and their sentence `row` are [N], `features` [N, D] and BLEU's
    `statistics` [N, 10]. Also returns BLEU at the start and after each round.
    """
    random, size = np.random.default_rng(seed), features.shape[1]
    weights = np.zeros(size)
    best = float(bleu_of_totals(statistics[_argmin_by_row(-base, row)].sum(0)))
    scores = [best]
    for _ in tracked(range(MAX_ROUNDS), "MERT", MAX_ROUNDS, "round"):
        for direction in [*random.permutation(np.eye(size)), *random.normal(size=(size, size))]:
            offsets, slopes = base + features @ weights, features @ direction
            step, score = line_search(offsets, slopes, statistics, row)
            if score > best + 1e-9:
                weights, best = weights + step * direction, score
        scores.append(best)
        if best - scores[-2] < MIN_GAIN:
            break
    return weights, scores


def line_search(
    offsets: Floats, slopes: Floats, statistics: Floats, row: Indices
) -> tuple[float, float]:
    """Give the best step along a line, and its BLEU, by walking every sentence's upper envelope.

    At a step, each of the N candidates has the score `offsets + step * slopes`.
    """
    is_flattest = slopes == slopes[_argmin_by_row(slopes, row)][row]
    leaders = _argmin_by_row(np.where(is_flattest, -offsets, np.inf), row)
    start = statistics[leaders].sum(0)
    points, changes = [np.zeros(0)], [np.zeros((0, len(start)))]
    rivals = np.arange(len(row))
    while True:
        # Only a steeper line can overtake its sentence's leader.
        rivals = rivals[slopes[rivals] > slopes[leaders[row[rivals]]] + 1e-12]
        if not len(rivals):
            break
        overtaken = leaders[row[rivals]]
        crossing = (offsets[overtaken] - offsets[rivals]) / (slopes[rivals] - slopes[overtaken])
        first = _argmin_by_row(crossing, row[rivals])
        points.append(crossing[first])
        changes.append(statistics[rivals[first]] - statistics[overtaken[first]])
        leaders[row[rivals[first]]] = rivals[first]
    order = np.argsort(np.concatenate(points), kind="stable")
    if not len(order):
        return 0.0, float(bleu_of_totals(start))
    crossings = np.concatenate(points)[order]
    totals = np.vstack([start, start + np.concatenate(changes)[order].cumsum(0)])
    edges = np.concatenate([[crossings[0] - 1], crossings, [crossings[-1] + 1]])
    # In a sliver between two crossings, rounding decides which candidate wins.
    scores = np.where(np.diff(edges) > 1e-5, bleu_of_totals(totals), -np.inf)
    best = int(scores.argmax())
    return float(edges[best : best + 2].mean()), float(scores[best])


def _argmin_by_row(values: Floats, row: Indices) -> Indices:
    """The place of the first smallest value in each run of equal `row`."""
    starts_run = np.diff(row, prepend=-1) != 0
    minima = np.minimum.reduceat(values, np.flatnonzero(starts_run))
    places = np.flatnonzero(values == minima[np.cumsum(starts_run) - 1])
    return places[np.diff(row[places], prepend=-1) != 0]
