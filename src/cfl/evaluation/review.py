"""A review: people rate two systems blind, on a sample of the sources where they differ."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from cfl.checks import parse
from cfl.errors import CflError
from cfl.estimators.clusters import ClusterErrors
from cfl.estimators.intervals import Estimate
from cfl.evaluation.doubts import MIN_SOURCES
from cfl.evaluation.verdict import Assessment, VerdictCriteria, no_estimate
from cfl.logging.schema import SYSTEM, Rows, with_columns
from cfl.logging.store import BLOCK_ROWS, Log, Manifest, shard_name, write_shard
from cfl.records import Candidate, Input, Output
from cfl.rewards.base import RewardModel
from cfl.runtime.progress import chunks
from cfl.storage.folder import Folder
from cfl.storage.formats import REVIEW_FILE, Format, digest
from cfl.storage.jobs import Job
from cfl.texts import canonical

REVIEW = Format("cfl-review", 1, REVIEW_FILE, "review")
SIDES = ("policy", "baseline")
# With fewer pairs than this, the reward model's weight would be fitted to noise.
MIN_PAIRS_FOR_PREDICTIONS = 30
FINISHED_SHARE = 0.9


@dataclass(frozen=True)
class Pair:
    ids: tuple[str, str]
    """Of the policy's output and the baseline's."""
    draws: int
    """How many of the sampled lines have this source and these outputs."""
    predicted: float
    """The reward model's gain."""


@dataclass(frozen=True)
class Review:
    """What the verdict needs beside the ratings. The raters never see it."""

    lines: int
    differing: int
    mean_predicted: float
    """Over all the lines that differ."""
    pairs: list[Pair]

    @classmethod
    def read(cls, folder: Folder) -> "Review":
        with REVIEW.read(folder) as header:
            return parse(header, cls)


def plan_review(
    inputs: Sequence[Input],
    outputs: Sequence[Sequence[str]],
    model: RewardModel | None,
    size: int,
    seed: int,
) -> tuple[Review, Rows, list[str]]:
    """The review, its rows in the sheet's order, and the side that wrote each of them."""
    lines = [
        (item, ours, theirs)
        for item, ours, theirs in zip(inputs, *outputs, strict=True)
        if canonical(ours) != canonical(theirs)
    ]
    if not lines:
        raise CflError(f"The two give the same output for all {len(inputs):,} sources.")
    gains = np.zeros(len(lines))
    if model is not None:
        gains = np.concatenate(
            [_predicted_gains(model, some) for some in chunks(lines, BLOCK_ROWS)]
        )
    keys = [(item.text, ours, theirs) for item, ours, theirs in lines]
    # Ids and order differ between reviews of other texts, so no sheet fits another's folder.
    random = np.random.default_rng([seed, int(digest(keys)[:16], 16)])
    drawn: dict[tuple[str, str, str], list[int]] = {}
    for line in random.permutation(len(lines)).tolist():
        if len(drawn) == size and keys[line] not in drawn:
            break
        drawn.setdefault(keys[line], []).append(line)
    pairs, sheet = [], []
    for (source, *texts), same in drawn.items():
        # A letter at the start keeps a spreadsheet from reading an id as a number.
        ids = f"r{random.bytes(6).hex()}", f"r{random.bytes(6).hex()}"
        pairs.append(Pair(ids, len(same), float(gains[same[0]])))
        sheet += [
            (ids[k], Input(source), Output(texts[k]), SIDES[k]) for k in random.permutation(2)
        ]
    identities, sources, shown, sides = map(list, zip(*sheet, strict=True))
    rows = Rows(identities, sources, shown, np.full(len(sheet), np.nan))
    return Review(len(inputs), len(lines), float(gains.mean()), pairs), rows, sides


def _predicted_gains(
    model: RewardModel, lines: Sequence[tuple[Input, str, str]]
) -> NDArray[np.float64]:
    inputs = [replace(item, candidates=list(map(Candidate, texts))) for item, *texts in lines]
    pairs = zip(lines, inputs, strict=True)
    # A list that holds both outputs says more of them than the two alone do.
    inputs = [
        item if set(texts) <= {c.text for c in item.candidates} else own
        for (item, *texts), own in pairs
    ]
    predicted = model(
        [item for item in inputs for _ in SIDES], [y for _, *texts in lines for y in texts]
    )
    return predicted[0::2] - predicted[1::2]


def write_review(folder: Folder, review: Review, rows: Rows, sides: list[str], job: Job) -> None:
    """The folder is a log, so that `cfl import` joins the ratings to it by id."""
    table = with_columns(rows.to_table(), {SYSTEM: pa.array(sides)})
    shard = write_shard(folder, shard_name(0), table)
    REVIEW.write(folder, asdict(review))
    Manifest("deterministic", "one", [shard], history=[dict(job)], filled=[SYSTEM]).write(folder)


def is_unfinished(log: Log) -> bool:
    """Whether more of the sheet may come, and so another look at the verdict."""
    return log.rated < FINISHED_SHARE * log.rows


def assess_review(log: Log, standard: VerdictCriteria) -> Assessment:
    """The policy's mean gain over all the traffic. Where the two agree, the gain is 0."""
    review, table = Review.read(log.folder), pa.concat_tables(log.tables(["id", "reward"]))
    rewards = dict(zip(table["id"].to_pylist(), table["reward"].to_numpy(), strict=True))
    both = np.array([[rewards[one] for one in pair.ids] for pair in review.pairs])
    complete, blank = ~np.isnan(both).any(1), np.isnan(both).sum(0)
    if (count := int(complete.sum())) < MIN_SOURCES:
        return no_estimate(
            f"Both outputs are rated for only {count} sources, and a verdict needs {MIN_SOURCES}."
        )
    weights, predicted = np.array([(p.draws, p.predicted) for p in review.pairs])[complete].T
    share, (ours, theirs) = review.differing / review.lines, both[complete].T
    gain = _mean(ours - theirs, weights, share)
    notes = [
        f"The two differ on {review.differing:,} of {review.lines:,} lines, and the difference is "
        "the mean over all lines. The two means are for the lines that differ."
    ]
    if count >= MIN_PAIRS_FOR_PREDICTIONS and predicted.std() > 1e-9:
        plain, gain = gain, _with_predictions(ours - theirs, weights, predicted, review)
        if (saved := 1 - (gain.error / max(plain.error, 1e-12)) ** 2) >= 0.01:
            notes.append(f"The reward model's predictions took {saved:.0%} off the variance.")
    doubt = None
    if len(both) > count:
        notes.append(f"{len(both) - count:,} sources lack a rating, and are left out.")
        halves = len(both) - count - int(np.isnan(both).all(1).sum())
        if abs(blank[0] - blank[1]) > 2 * math.sqrt(halves):
            doubt = (
                f"The rates of rating differ: {blank[0]:,} of the policy's outputs are unrated, "
                f"and {blank[1]:,} of the baseline's. Have the rest rated."
            )
    means = [standard.value(_mean(side, weights)) for side in (ours, theirs)]
    return Assessment(
        2 * count,
        float(count),
        1.0,
        1.0,
        means[1],
        {"mean": means[0]},
        "mean",
        {"mean": standard.gain(gain)},
        **standard.decide(gain, 2 * count, doubt),
        notes=notes,
        baseline_value=means[1].value,
    )


def _mean(
    values: NDArray[np.float64], weights: NDArray[np.float64], scale: float = 1.0
) -> Estimate:
    mean, counts = float(np.average(values, weights=weights)), torch.tensor(weights)[None]
    linear = torch.tensor(scale * weights * (values - mean) / weights.sum())[None]
    unseen = scale / len(values)
    return Estimate(scale * mean, ClusterErrors.of(linear, counts), len(values), (unseen, unseen))


def _with_predictions(
    gains: NDArray[np.float64],
    weights: NDArray[np.float64],
    predicted: NDArray[np.float64],
    review: Review,
) -> Estimate:
    """Prediction-powered: the ratings correct the model's mean over all the lines that differ.

    The model counts by its slope, so a useless one does no harm. Its mean is itself from a sample
    of the traffic, which limits what it can save.
    """
    covariance = np.cov(gains, predicted, aweights=weights)
    sampled = min(weights.sum() / review.differing, 1.0)
    slope = max(covariance[0, 1] / covariance[1, 1], 0.0)
    share = review.differing / review.lines
    corrected = _mean(gains - slope * (predicted - review.mean_predicted), weights, share)
    # As the sample nears the whole, the spread returns to that of the ratings themselves.
    remaining = gains - slope * (1 - math.sqrt(sampled)) * predicted
    return replace(corrected, spread=_mean(remaining, weights, share).spread)
