"""Cross-fitting the reward model on rated rows."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import vstack

from cfl.errors import warn
from cfl.features.space import Features, FeatureSpace
from cfl.records import Candidate, Input
from cfl.rewards.base import Accuracy, Fit, FitOptions, RatedRows, Ratings, TooFewSources
from cfl.rewards.encoder import NAMES, Encoder
from cfl.rewards.forest.differences import Differences, differences_of
from cfl.rewards.forest.model import ForestModel, examples_of
from cfl.rewards.forest.reading import fit_reading
from cfl.rewards.forest.regressor import Examples, Regressor
from cfl.rewards.forest.spoiling import fit_plausibility
from cfl.rewards.forest.training import choose_penalty, fit_regressor, fitting
from cfl.runtime.progress import tracked
from cfl.runtime.threads import in_threads
from cfl.storage.folds import FOLDS, HELD_OUT_FOLD, source_buckets
from cfl.texts import canonical

MIN_FOLDS_WITH_ROWS = 3
# The features' scales come from this many rows at the head of the data.
SCALING_ROWS = 512
# A graded list takes about as much memory as this many rated rows.
ROWS_A_COMPARISON = 5


def shown_examples(
    space: FeatureSpace,
    inputs: Sequence[Input],
    outputs: Sequence[str],
    encoder: Encoder | None = None,
) -> Examples:
    """The features of one output for each input, which its list holds."""
    lists = Features(inputs)
    shown = lists.entries_of(range(len(inputs)), outputs)
    assert (shown >= 0).all()
    pairs = zip(inputs, shown.tolist(), strict=True)
    alone = Features([replace(item, candidates=[lists.candidates[k]]) for item, k in pairs])
    return examples_of(space, alone, space.dense(lists)[shown], encoder)


def _joined(parts: Sequence[Examples]) -> Examples:
    return Examples(
        np.concatenate([part.dense for part in parts]),
        vstack([part.sparse for part in parts], format="csr"),
        np.concatenate([part.source_dense for part in parts]),
        vstack([part.source_sparse for part in parts], format="csr"),
        np.arange(sum(len(part.row) for part in parts)),
        np.concatenate([part.encoded for part in parts]),
    )


def fit_forest(ratings: Ratings, options: FitOptions) -> Fit:
    rows, uses_lists = ratings.rated, ratings.has_candidates
    if rows > options.max_rows:
        warn(f"The reward model fits on a sample: about {options.max_rows:,} of {rows:,} rows.")

    def blocks() -> Iterator[tuple[Sequence[Input], RatedRows]]:
        for block in ratings.sample(options.max_rows / rows, options.seed):
            pairs = zip(block.inputs, block.texts, strict=True)
            alone = (replace(item, candidates=[Candidate(text)]) for item, text in pairs)
            yield block.inputs if uses_lists else list(alone), block

    head = list(islice((item for inputs, _ in blocks() for item in inputs), SCALING_ROWS))
    numeric = [name for name in options.features if ratings.is_numeric(name)]
    categories = [name for name in options.features if name not in numeric]
    space = FeatureSpace.fit(Features(head), uses_lists, numeric, categories)
    encoder = Encoder(os.fspath(options.encoder), None, options.device) if options.encoder else None
    parts, rewards, sources, outputs = [], [], list[str](), list[str]()

    def read(pair: tuple[Sequence[Input], RatedRows]) -> tuple[Examples, RatedRows]:
        return shown_examples(space, pair[0], pair[1].texts, encoder), pair[1]

    for examples, block in (map if encoder else in_threads)(read, blocks()):
        parts.append(examples)
        rewards.append(block.rewards)
        sources += [item.text for item in block.inputs]
        outputs += block.texts
    folds = source_buckets(sources) % FOLDS
    comparisons = ratings.comparisons(options.max_rows // ROWS_A_COMPARISON, options.seed)
    compared = differences_of(comparisons, space, encoder)
    fit = cross_fit(space, _joined(parts), np.concatenate(rewards), folds, options, compared)
    guard = fit_plausibility(
        list(map(canonical, sources)), list(map(canonical, outputs)), options.seed
    )
    return replace(
        fit, model=replace(cast(ForestModel, fit.model), plausibility=guard, encoder=encoder)
    )


@fitting()
def cross_fit(
    space: FeatureSpace,
    examples: Examples,
    rewards: NDArray[np.float64],
    folds: NDArray[np.int64],
    options: FitOptions,
    compared: Differences | None = None,
) -> Fit:
    if len(np.unique(folds)) < MIN_FOLDS_WITH_ROWS:
        raise TooFewSources(
            f"The log's {len(folds)} rated rows have too few different sources to "
            "cross-fit a reward model. Log more sources."
        )
    # The held-out fold has no say in the penalty either.
    usable, last = folds != HELD_OUT_FOLD, folds == folds.max()
    split = np.flatnonzero(usable & ~last), np.flatnonzero(last)
    left = rewards.copy()
    if examples.encoded.size:
        left[usable] = fit_reading(examples.encoded[usable], rewards[usable])[1]
    penalty = choose_penalty(examples.dense, examples.sparse, left, *split)
    full = [frozenset({fold}) for fold in range(FOLDS)]
    blind = full if options.only_judges else [unseen | {HELD_OUT_FOLD} for unseen in full]
    left_out = list(dict.fromkeys(full + blind))
    fitted: dict[frozenset[int], Regressor] = {}
    names = [*space.names, *NAMES][: examples.dense.shape[1]]
    importance = np.zeros(len(names))

    def fit_without(unseen: frozenset[int]) -> tuple[Regressor, NDArray[np.float64]]:
        rows = np.flatnonzero(~np.isin(folds, list(unseen)))
        further = compared and compared.take(~np.isin(compared.folds, list(unseen)))
        return fit_regressor(
            examples.take(rows), rewards[rows], penalty, options.trees, options.seed, further
        )

    fits = tracked(in_threads(fit_without, left_out), "fitting forests", len(left_out), "forest")
    for unseen, (regressor, share) in zip(left_out, fits, strict=True):
        fitted[unseen] = regressor
        importance += share / len(left_out)
    model = ForestModel(space, [fitted[f] for f in full], [fitted[f] for f in blind])
    predictions = np.zeros(len(rewards))
    for fold, regressor in enumerate(model.regressors):
        predictions[folds == fold] = regressor.predict(examples.take(np.flatnonzero(folds == fold)))
    ranked = {names[i]: float(importance[i]) for i in np.argsort(-importance, kind="stable")}
    return Fit(model, Accuracy.of(predictions, rewards), ranked)
