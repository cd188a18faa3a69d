"""Cross-fitting the reward model on rated rows."""

import os
from collections.abc import Sequence
from itertools import chain, islice

import numpy as np
from threadpoolctl import threadpool_limits

from cfl.errors import warn
from cfl.features.space import Features, FeatureSpace
from cfl.records import Input
from cfl.rewards.base import Accuracy, Fit, FitOptions, RatedRows, Ratings, Reader, TooFewSources
from cfl.rewards.encoder import NAMES, Encoder
from cfl.rewards.forest.examples import (
    Differences,
    Examples,
    build_differences,
    shown_examples,
    without_lists,
)
from cfl.rewards.forest.model import ForestModel
from cfl.rewards.forest.plausibility_training import Pairs, PlausibilityOnDemand
from cfl.rewards.forest.regressor import Regressor
from cfl.rewards.forest.training import FittedRegressor, TrainingData, fit_regressor
from cfl.ridge import Vector
from cfl.runtime.forks import in_forks
from cfl.runtime.progress import tracked
from cfl.runtime.threads import in_threads
from cfl.storage.folds import FOLDS, HELD_OUT_FOLD, source_buckets

MIN_FOLDS_WITH_ROWS = 3
# The features' scales come from this many rows at the head of the data.
SCALING_ROWS = 512
# A graded list takes about as much memory as this many rated rows.
ROWS_A_GRADED_LIST = 5


def fit_forest(ratings: Ratings, options: FitOptions) -> Fit:
    """Fit a regressor for each fold of sources on the other folds, and the plausibility check."""
    rated = ratings.rated
    if rated > options.max_rows:
        warn(f"The reward model fits on a sample: about {options.max_rows:,} of {rated:,} rows.")
    blocks = ratings.sample(options.max_rows / rated, options.seed)
    inputs = chain.from_iterable(_inputs_of(block, ratings) for block in blocks)
    head = Features(list(islice(inputs, SCALING_ROWS)))
    numeric = [name for name in options.features if ratings.is_numeric(name)]
    categories = [name for name in options.features if name not in numeric]
    space = FeatureSpace.fit(head, ratings.has_candidates, numeric, categories)
    encoder = Encoder(os.fspath(options.encoder), None, options.device) if options.encoder else None

    examples, rewards, pairs = _read_rated_rows(ratings, options, space, encoder)
    folds = source_buckets(source for source, _ in pairs) % FOLDS
    if len(np.unique(folds)) < MIN_FOLDS_WITH_ROWS:
        raise TooFewSources(
            f"The log's {len(folds)} rated rows have too few different sources to "
            "cross-fit a reward model. Log more sources."
        )
    graded = ratings.comparisons(options.max_rows // ROWS_A_GRADED_LIST, options.seed)
    parts = [build_differences(space, block, encoder) for block in graded]
    differences = Differences.concatenate(parts) if parts else None

    # BLAS's threads would add in an order that depends on their number, and the solver stops
    # early enough for that to show. A learner then magnifies it into another model.
    with threadpool_limits(1, "blas"):
        data = TrainingData(examples, rewards, folds, differences)
        full, blind, predictions, importances = _cross_fit(data, options)
    plausibility = PlausibilityOnDemand(pairs, options.seed)
    names = [*space.names, *NAMES]
    ranked = {names[k]: float(importances[k]) for k in np.argsort(-importances, kind="stable")}
    model = ForestModel(space, full, blind, plausibility, encoder)
    return Fit(model, Accuracy.measure(predictions, rewards), ranked)


def _inputs_of(block: RatedRows, ratings: Ratings) -> Sequence[Input]:
    """Their lists are only what was shown, if a log has none."""
    return block.inputs if ratings.has_candidates else without_lists(block.inputs, block.texts)


def _read_rated_rows(
    ratings: Ratings, options: FitOptions, space: FeatureSpace, encoder: Encoder | None
) -> tuple[Examples, Vector, Pairs]:
    """Return the rows' features, their rewards, and each one's source and output."""

    def featurise(read: Reader) -> list[tuple[Examples, Vector, Pairs]]:
        return [
            (
                shown_examples(space, _inputs_of(block, ratings), block.texts, encoder),
                block.rewards,
                list(zip([item.text for item in block.inputs], block.texts, strict=True)),
            )
            for block in read()
        ]

    readers = ratings.sample_readers(options.max_rows / ratings.rated, options.seed)
    blocks = (
        map(featurise, readers) if encoder else in_forks(featurise, readers, ratings.block_count)
    )
    examples, rewards, pairs = zip(*chain.from_iterable(blocks), strict=True)
    return Examples.concatenate(examples), np.concatenate(rewards), list(chain(*pairs))


def _cross_fit(
    data: TrainingData, options: FitOptions
) -> tuple[list[Regressor], list[Regressor], Vector, Vector]:
    """Return each fold's full and blind regressor, the full ones' predictions for the rated rows,
    and the dense features' mean importances.
    """
    folds = data.folds[: data.rated]
    # The held-out fold has no say in the penalty either.
    penalty = data.choose_penalty(folds != HELD_OUT_FOLD)

    def fit_pair(pair: tuple[int, int]) -> tuple[FittedRegressor, dict[int, FittedRegressor]]:
        blind = fit_regressor(data, list(pair), penalty, options)
        wanted = [fold for fold in pair if pair_of[fold] == pair]
        return blind, {f: fit_regressor(data, [f], penalty, options, blind) for f in wanted}

    # Each fold's full regressor goes on from one that is blind to a second fold too.
    pairs = [(fold, HELD_OUT_FOLD) for fold in range(FOLDS) if fold != HELD_OUT_FOLD]
    if options.only_judges:
        pairs = [(fold, (fold + 1) % FOLDS) for fold in range(0, FOLDS, 2)]
    pair_of = {fold: pair for pair in pairs for fold in pair}
    fits = list(tracked(in_threads(fit_pair, pairs), "fitting forests", len(pairs), "forest"))
    full = {fold: fit for _, by_fold in fits for fold, fit in by_fold.items()}
    blind = dict(full)
    if not options.only_judges:
        blind |= {fold: fit for (fold, _), (fit, _) in zip(pairs, fits, strict=True)}
    predictions = np.zeros(data.rated)
    for fold, fit in full.items():
        predictions[folds == fold] = fit.predictions[folds == fold]
    return (
        [full[fold].regressor for fold in range(FOLDS)],
        [blind[fold].regressor for fold in range(FOLDS)],
        predictions,
        np.mean([fit.forest.importances for fit, _ in fits], axis=0),
    )
