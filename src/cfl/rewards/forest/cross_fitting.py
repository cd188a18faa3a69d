"""Cross-fitting the reward model on rated rows."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from cfl.errors import warn
from cfl.features.space import Features, FeatureSpace
from cfl.records import Input
from cfl.rewards.base import Accuracy, Fit, FitOptions, RatedRows, Ratings, TooFewSources
from cfl.rewards.encoder import NAMES, Encoder
from cfl.rewards.forest.examples import (
    Differences,
    Examples,
    build_differences,
    shown_examples,
    without_lists,
)
from cfl.rewards.forest.model import ForestModel
from cfl.rewards.forest.plausibility_training import fit_plausibility
from cfl.rewards.forest.regressor import Regressor
from cfl.rewards.forest.training import choose_penalty, fit_regressor, fitting
from cfl.ridge import Vector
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
    inputs = chain.from_iterable(inputs for inputs, _ in _sampled_blocks(ratings, options))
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
    blocks = [build_differences(space, block, encoder) for block in graded]
    differences = Differences.concatenate(blocks) if blocks else None

    predictions = np.zeros(len(folds))
    with fitting():
        full, blind, importances = _cross_fit(examples, rewards, folds, differences, options)
        plausibility = fit_plausibility(pairs, options.seed)
        for fold, regressor in enumerate(full):
            predictions[folds == fold] = regressor.predict(examples.take(folds == fold))
    names = [*space.names, *NAMES]
    ranked = {names[k]: float(importances[k]) for k in np.argsort(-importances, kind="stable")}
    model = ForestModel(space, full, blind, plausibility, encoder)
    return Fit(model, Accuracy.measure(predictions, rewards), ranked)


def _sampled_blocks(
    ratings: Ratings, options: FitOptions
) -> Iterator[tuple[Sequence[Input], RatedRows]]:
    """Yield each block after its inputs, whose lists are only what was shown if a log has none."""
    for block in ratings.sample(options.max_rows / ratings.rated, options.seed):
        inputs = block.inputs
        yield inputs if ratings.has_candidates else without_lists(inputs, block.texts), block


def _read_rated_rows(
    ratings: Ratings, options: FitOptions, space: FeatureSpace, encoder: Encoder | None
) -> tuple[Examples, Vector, list[tuple[str, str]]]:
    """Return the rows' features, their rewards, and each one's source and output."""

    def featurise(task: tuple[Sequence[Input], RatedRows]) -> tuple[Examples, RatedRows]:
        inputs, block = task
        return shown_examples(space, inputs, block.texts, encoder), block

    map_blocks = map if encoder else in_threads
    examples, rewards, pairs = [], [], list[tuple[str, str]]()
    for of_block, block in map_blocks(featurise, _sampled_blocks(ratings, options)):
        examples.append(of_block)
        rewards.append(block.rewards)
        pairs += zip([item.text for item in block.inputs], block.texts, strict=True)
    return Examples.concatenate(examples), np.concatenate(rewards), pairs


def _cross_fit(
    examples: Examples,
    rewards: Vector,
    folds: NDArray[np.int64],
    differences: Differences | None,
    options: FitOptions,
) -> tuple[list[Regressor], list[Regressor], Vector]:
    """Return each fold's full and blind regressor, and the dense features' mean importances."""
    # The held-out fold has no say in the penalty either.
    usable = folds != HELD_OUT_FOLD
    penalty = choose_penalty(examples.take(usable), rewards[usable], folds[usable] == folds.max())

    def fit_without(unseen: frozenset[int]) -> tuple[Regressor, Vector]:
        is_seen, graded = ~np.isin(folds, list(unseen)), None
        if differences:
            graded = differences.take(~np.isin(differences.folds, list(unseen)))
        return fit_regressor(examples.take(is_seen), rewards[is_seen], graded, penalty, options)

    full = [frozenset({fold}) for fold in range(FOLDS)]
    blind = full if options.only_judges else [unseen | {HELD_OUT_FOLD} for unseen in full]
    tasks = list(dict.fromkeys(full + blind))
    fits = list(tracked(in_threads(fit_without, tasks), "fitting forests", len(tasks), "forest"))
    regressors = {unseen: regressor for unseen, (regressor, _) in zip(tasks, fits, strict=True)}
    importances = np.mean([importance for _, importance in fits], axis=0)
    return [regressors[key] for key in full], [regressors[key] for key in blind], importances
