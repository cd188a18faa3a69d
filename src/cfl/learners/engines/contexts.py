"""Which of a log's kept columns a choice among engines may depend on."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfl.errors import warn
from cfl.evaluation.study.study import Study
from cfl.features.choice_space import Context
from cfl.features.engines import engine_shares
from cfl.features.lists import Lists
from cfl.learners.engines.shown import ShownRows
from cfl.logging.schema import Rows

MAX_CONTEXT_FEATURES = 600
# A column's value gets features of its own from this share of the rows.
COMMON = 0.02
# A column that follows the rating, or the choice of the engine, so closely came after them.
MAX_CORRELATION, MAX_ERRORS = 0.7, 5.0


def contexts_of(study: Study, shown: ShownRows) -> list[Context]:
    """From a sample of the rows. No later request will have one of their dates."""
    logs, sample, lists = study.logs, shown.rows, Lists(shown.rows.inputs)
    found = _standardised([Context(None)], sample)
    by_entry = engine_shares(lists, logs.systems) * shown.excess[:, None]
    luck = np.add.reduceat(by_entry, lists.starts) * shown.weights[:, None]
    for column in logs.newest.manifest.kept:
        if column == study.columns.time or not all(column in log.manifest.kept for log in logs):
            continue
        cells = pd.Series([item.context[column] for item in sample.inputs])
        kinds = [Context(column)]
        if not logs.is_numeric(column):
            shares = cells.astype("string").value_counts() / len(cells)
            kinds = [Context(column, value) for value in shares.index[shares >= COMMON]]
        kinds = _standardised(kinds, sample)
        if any(_came_later(kind, sample, luck) for kind in kinds):
            warn(f"The column {column} follows the engine or the rating, so no choice rests on it.")
        else:
            found += kinds
    return found[: MAX_CONTEXT_FEATURES // len(logs.systems)]


def _standardised(contexts: list[Context], sample: Rows) -> list[Context]:
    known = (
        (one, values[np.isfinite(values)]) for one in contexts for values in [one.of(sample.inputs)]
    )
    return [
        replace(one, mean=float(values.mean()), deviation=float(values.std()))
        for one, values in known
        if len(values) and np.ptp(values) > 0
    ]


def _came_later(context: Context, sample: Rows, luck: NDArray[np.float64]) -> bool:
    """`luck` [B, E] is 1 under the engine that was shown, less the chance that each had."""
    values, ratings = np.nan_to_num(context.of(sample.inputs)), sample.rewards
    if ratings.std() and abs(np.corrcoef(values, ratings)[0, 1]) > MAX_CORRELATION:
        return True
    terms = values[:, None] * luck
    return bool((abs(terms.sum(0)) > MAX_ERRORS * np.linalg.norm(terms, axis=0)).any())
