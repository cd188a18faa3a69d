"""A review: people rate two systems blind, on a sample of the sources where they differ."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa
import torch

from cfl.checks import parse
from cfl.errors import CflError
from cfl.estimators.cluster_errors import ClusterErrors
from cfl.estimators.intervals import Estimate, Leeway
from cfl.evaluation.study.list_arrays import Values
from cfl.evaluation.study.study import MIN_SOURCES
from cfl.evaluation.verdicts.assessment import (
    Assessment,
    VerdictCriteria,
    assessment_of_means,
    no_estimate,
)
from cfl.evaluation.verdicts.rating_rates import RATES_DIFFER
from cfl.logging.manifest import Manifest
from cfl.logging.schema import SYSTEM, Rows, with_columns
from cfl.logging.shards import shard_name, write_shard
from cfl.logging.store import BLOCK_ROWS, Log
from cfl.records import Candidate, Input, Output
from cfl.rewards.base import RewardModel
from cfl.runtime.progress import chunks
from cfl.storage.folder import Folder
from cfl.storage.formats import REVIEW_FILE, Format, digest
from cfl.storage.jobs import Job
from cfl.texts import canonical

REVIEW = Format("cfl-review", 1, REVIEW_FILE, "review")
SYSTEMS = ("policy", "baseline")
# With fewer pairs than this, the reward model's weight would be fitted to noise.
MIN_PAIRS_FOR_PREDICTIONS = 30
# Once this share of a sheet is rated, no more ratings are expected.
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


def plan_review(
    inputs: Sequence[Input],
    outputs: Sequence[Sequence[str]],
    model: RewardModel | None,
    size: int,
    seed: int,
) -> tuple[Review, Rows, list[str]]:
    """Sample `size` of the sources on which the policy's and the baseline's outputs differ.

    It returns the review, its rows in the sheet's order, and which of the two wrote each row.
    """
    lines = [
        (item, (first, second))
        for item, first, second in zip(inputs, *outputs, strict=True)
        if canonical(first) != canonical(second)
    ]
    if not lines:
        raise CflError(f"The two give the same output for all {len(inputs):,} sources.")
    gains = np.zeros(len(lines))
    if model is not None:
        blocks = chunks(lines, BLOCK_ROWS)
        gains = np.concatenate([_predicted_gains(model, block) for block in blocks])
    keys = [(item.text, *texts) for item, texts in lines]
    # Ids and order differ between reviews of other texts, so no sheet fits another's folder.
    random = np.random.default_rng([seed, int(digest(keys)[:16], 16)])
    drawn: dict[tuple[str, str, str], list[int]] = {}
    for line in random.permutation(len(lines)).tolist():
        if len(drawn) == size and keys[line] not in drawn:
            break
        drawn.setdefault(keys[line], []).append(line)

    pairs, ids, sources, shown, writers = [], [], [], [], []
    for (source, *texts), same_lines in drawn.items():
        # A letter at the start keeps a spreadsheet from reading an id as a number.
        pair_ids = f"r{random.bytes(6).hex()}", f"r{random.bytes(6).hex()}"
        pairs.append(Pair(pair_ids, len(same_lines), float(gains[same_lines[0]])))
        for system in random.permutation(2):
            ids.append(pair_ids[system])
            sources.append(Input(source))
            shown.append(Output(texts[system]))
            writers.append(SYSTEMS[system])
    rows = Rows(ids, sources, shown, np.full(len(ids), np.nan))
    return Review(len(inputs), len(lines), float(gains.mean()), pairs), rows, writers


def _predicted_gains(model: RewardModel, lines: Sequence[tuple[Input, tuple[str, str]]]) -> Values:
    inputs, outputs = [], list[str]()
    for item, texts in lines:
        # A list that has both outputs says more of them than the two alone do.
        if not set(texts) <= {candidate.text for candidate in item.candidates}:
            item = replace(item, candidates=list(map(Candidate, texts)))
        inputs += [item, item]
        outputs += texts
    predicted = model(inputs, outputs)
    return predicted[0::2] - predicted[1::2]


def write_review(folder: Folder, review: Review, rows: Rows, writers: list[str], job: Job) -> None:
    """Store a review as a log, so that `cfl import` joins the ratings to it by id."""
    table = with_columns(rows.to_table(), {SYSTEM: pa.array(writers)})
    shard = write_shard(folder, shard_name(0), table)
    REVIEW.write(folder, asdict(review))
    Manifest("deterministic", "one", [shard], history=[dict(job)], filled=[SYSTEM]).write(folder)


def is_review(log: Log) -> bool:
    return log.folder.has(REVIEW.header)


def is_unfinished(log: Log) -> bool:
    """Tell whether more of the sheet may come, and so another look at the verdict."""
    return log.rated < FINISHED_SHARE * log.rows


def assess_review(log: Log, criteria: VerdictCriteria) -> Assessment:
    """Judge the policy's mean gain over all the traffic. Where the two agree, the gain is 0."""
    with REVIEW.read(log.folder) as header:
        review = parse(header, Review)
    table = pa.concat_tables(log.tables(["id", "reward"]))
    by_id = dict(zip(table["id"].to_pylist(), table["reward"].to_numpy(), strict=True))
    ratings = np.array([[by_id[row_id] for row_id in pair.ids] for pair in review.pairs])
    is_complete = ~np.isnan(ratings).any(1)
    count = int(is_complete.sum())
    if count < MIN_SOURCES:
        return no_estimate(
            f"Both outputs are rated for only {count} sources, and a verdict needs {MIN_SOURCES}."
        )
    weights, predicted = np.array([(p.draws, p.predicted) for p in review.pairs])[is_complete].T
    of_policy, of_baseline = ratings[is_complete].T
    gain = _mean(of_policy - of_baseline, weights, review.differing / review.lines)
    notes = [
        f"The two differ on {review.differing:,} of {review.lines:,} lines, and the difference is "
        "the mean over all lines. The two means are for the lines that differ."
    ]
    if count >= MIN_PAIRS_FOR_PREDICTIONS and predicted.std() > 1e-9:
        plain_error = max(gain.error, 1e-12)
        gain = _with_predictions(of_policy - of_baseline, weights, predicted, review)
        saved = 1 - (gain.error / plain_error) ** 2
        if saved >= 0.01:
            notes.append(f"The reward model's predictions took {saved:.0%} off the variance.")
    if len(ratings) > count:
        notes.append(f"{len(ratings) - count:,} sources lack a rating, and are left out.")
    return assessment_of_means(
        rows=2 * count,
        ess=float(count),
        mean=criteria.value(_mean(of_policy, weights)),
        baseline=criteria.value(_mean(of_baseline, weights)),
        gain=criteria.gain(gain),
        decision=criteria.decide(gain, 2 * count, _one_system_skipped(ratings)),
        notes=notes,
    )


def _one_system_skipped(ratings: Values) -> str | None:
    """A sign test on the pairs, [pairs, 2], that have just one rating."""
    of_policy, of_baseline = np.isnan(ratings).sum(0)
    half_rated = (np.isnan(ratings).sum(1) == 1).sum()
    if abs(of_policy - of_baseline) <= 2 * math.sqrt(half_rated):
        return None
    return (
        f"{RATES_DIFFER}: {of_policy:,} of the policy's outputs are unrated, and {of_baseline:,} "
        "of the baseline's. Have the rest rated."
    )


def _mean(values: Values, weights: Values, scale: float = 1.0) -> Estimate:
    mean = float(np.average(values, weights=weights))
    linear = torch.tensor(scale * weights * (values - mean) / weights.sum())
    spread = ClusterErrors.by_jackknife(linear[None], torch.tensor(weights)[None])
    unseen = scale / len(values)
    return Estimate(scale * mean, spread, len(values), Leeway(unseen, unseen))


def _with_predictions(
    gains: Values, weights: Values, predicted: Values, review: Review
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
