"""Which of a log's kept columns a choice among engines may depend on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfl.errors import warn
from cfl.evaluation.study.study import Study
from cfl.features.choice_space import Context
from cfl.features.contrasts import one_hot
from cfl.features.engines import writers
from cfl.features.lists import Lists
from cfl.learners.engines.shown import ShownRows
from cfl.logging.schema import Rows

MAX_CONTEXT_FEATURES = 600
# A column's value gets features of its own from this share of the rows.
MIN_VALUE_SHARE = 0.02
# A column that follows the rating, or the choice of the engine, so closely came after them.
MAX_CORRELATION, MAX_STANDARD_ERRORS = 0.7, 5.0


def choose_contexts(study: Study, sample: Sequence[ShownRows]) -> list[Context]:
    """Return the source's length, and the kept columns that are known before the choice.

    The time is left out, since no later request will have one of the log's dates.
    """
    logs, blocks = study.logs, [shown.rows for shown in sample]
    rows = Rows.first_rows(blocks, sum(map(len, blocks)))
    by_engine = np.concatenate([_engine_contrasts(shown, logs.systems) for shown in sample])
    contexts = _standardised([Context(None)], rows)
    for column in logs.newest.manifest.kept:
        if column == study.columns.time or not all(column in log.manifest.kept for log in logs):
            continue
        of_column = [Context(column)]
        if not logs.is_numeric(column):
            cells = pd.Series([item.context[column] for item in rows.inputs])
            shares = cells.astype("string").value_counts() / len(cells)
            of_column = [Context(column, text) for text in shares.index[shares >= MIN_VALUE_SHARE]]
        of_column = _standardised(of_column, rows)
        if any(_came_later(context, rows, by_engine) for context in of_column):
            warn(f"The column {column} follows the engine or the rating, so no choice rests on it.")
        else:
            contexts += of_column
    return contexts[: MAX_CONTEXT_FEATURES // len(logs.systems)]


def _engine_contrasts(shown: ShownRows, engines: Sequence[str]) -> NDArray[np.float64]:
    """Return [B, E]: 1 under the engine that was shown, less the chance that each had."""
    wrote = one_hot(writers(Lists(shown.rows.inputs), engines), len(engines))
    return (shown.contrasts @ wrote).toarray() * shown.weights[:, None]


def _standardised(contexts: list[Context], rows: Rows) -> list[Context]:
    """Give each context its scale in these rows, and drop those that do not vary."""
    varying = []
    for context in contexts:
        values = context.values(rows.inputs)
        values = values[np.isfinite(values)]
        if len(values) and np.ptp(values) > 0:
            mean, deviation = float(values.mean()), float(values.std())
            varying.append(replace(context, mean=mean, deviation=deviation))
    return varying


def _came_later(context: Context, rows: Rows, by_engine: NDArray[np.float64]) -> bool:
    values = np.nan_to_num(context.values(rows.inputs))
    if rows.rewards.std() and abs(np.corrcoef(values, rows.rewards)[0, 1]) > MAX_CORRELATION:
        return True
    terms = values[:, None] * by_engine
    return bool((abs(terms.sum(0)) > MAX_STANDARD_ERRORS * np.linalg.norm(terms, axis=0)).any())
