"""The few features by which a policy chooses among engines, or routes a source to one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array, hstack

from cfl.errors import warn
from cfl.features.contrasts import one_hot
from cfl.features.dense import DECODER_PREFIX, FAULTS, Columns, place_features
from cfl.features.engines import ENGINE_PREFIX, engine_indicators, mean_similarity, writers
from cfl.features.lists import Lists
from cfl.features.space import Features, FeatureSpace
from cfl.features.sparse import engine_word_features
from cfl.records import Input
from cfl.texts import field_key, field_number

CONTEXT_PREFIX = "context:"
MIN_DIFFERENCE = 0.01
MAX_CONTEXT_DEVIATIONS = 3


@dataclass(frozen=True)
class Context:
    """Something that is known of a request before any engine is called."""

    column: str | None
    """A kept column; None stands for the source's length."""
    value: str | None = None
    """For a column of texts, the value that this context tests for."""
    mean: float = 0.0
    deviation: float = 1.0

    def values(self, inputs: Sequence[Input]) -> NDArray[np.float64]:
        """Return each request's standardised value, or NaN where it has none, as [B]."""
        return (np.array(list(map(self._raw, inputs)), dtype=float) - self.mean) / self.deviation

    def _raw(self, item: Input) -> float:
        if self.column is None:
            return float(np.log1p(len(item.text)))
        cell = item.context.get(self.column)
        if cell is None:
            return np.nan
        if self.value is not None:
            return field_key(cell) == field_key(self.value)
        number = field_number(cell)
        return np.nan if number is None else number


@dataclass(frozen=True)
class ChoiceSpace(FeatureSpace):
    """Each feature is a candidate's distance from its list's mean. A router reads no output."""

    contexts: Sequence[Context] = ()
    reads_outputs: bool = True
    typical_difference: float | None = None
    """How much two outputs for one source differ. Models in format version 3 lack it."""
    left_out: Sequence[str] = ()
    """The engines that need not be called. Their outputs are passed over."""
    max_deviations = 4.0
    follows_scores = False

    def called(self, lists: Lists) -> NDArray[np.bool_] | None:
        """Unknown engines are passed over like those left out, unless a list has no other."""
        called = set(self.engines) - set(self.left_out)
        is_called = np.fromiter(map(called.__contains__, lists.systems), bool, len(lists))
        is_called |= lists.list_mean(is_called) == 0
        return None if is_called.all() else is_called

    def _deviation(self, name: str, values: NDArray[np.float64]) -> float:
        is_scaled = name.startswith((ENGINE_PREFIX, CONTEXT_PREFIX))
        return 1.0 if is_scaled else super()._deviation(name, values)

    def _columns(self, features: Features, listed: bool = True) -> Columns:
        wrote = engine_indicators(features, self.engines)
        columns = {ENGINE_PREFIX + name: wrote[:, k] for k, name in enumerate(self.engines)}
        if self.reads_outputs:
            columns |= self._output_columns(features, wrote)
        for number, values in enumerate(self._context_values(features)):
            for k, name in enumerate(self.engines):
                columns[f"{CONTEXT_PREFIX}{number}:{name}"] = values * wrote[:, k]
        return {name: _centred(features, values) for name, values in columns.items()}

    def _context_values(self, lists: Lists) -> Iterator[NDArray[np.float64]]:
        for context in self.contexts:
            values = np.nan_to_num(context.values(lists.inputs))[lists.row]
            yield values.clip(-MAX_CONTEXT_DEVIATIONS, MAX_CONTEXT_DEVIATIONS)

    def dense_within_lists(self, features: Features) -> NDArray[np.float32] | csr_array:
        """A router's candidate has one cell for its engine, and one for each context."""
        if self.reads_outputs:
            return self.dense(features)
        wrote = one_hot(writers(features, self.engines), len(self.engines))
        by_context = [diags_array(values) @ wrote for values in self._context_values(features)]
        return hstack([wrote, *by_context], "csr", np.float32)

    def _output_columns(self, features: Features, wrote: NDArray[np.float64]) -> Columns:
        text, length = features.text_columns, np.log1p(features.text_columns["characters"])
        median = pd.Series(length).groupby(features.row).transform("median").to_numpy()
        columns = {name: text[name] for name in (*FAULTS, "copied_1grams")}
        columns |= {"length": length, "odd_length": np.abs(length - median)}
        columns |= features.engine_columns(self.engines) | self.outside_scores(features)
        difference = (1 - columns.pop("list_agreement")).clip(min=0)
        if self.typical_difference is not None:
            columns["consensus"] = mean_similarity(features, features.similarities)
            # Which engine wrote an output matters as far as the outputs differ.
            weight = np.sqrt(difference / self.typical_difference)
            for k, engine in enumerate(self.engines):
                name = ENGINE_PREFIX + engine
                columns[name] = columns[name] + (weight - 1) * wrote[:, k]
        return columns | place_features(features)

    def outside_scores(self, lists: Lists) -> Columns:
        """Return the scores and features [N] that came with the candidates, with NaN for gaps."""
        columns = {"score": lists.scores}
        for name in self.decoder:
            values = [candidate.features.get(name, np.nan) for candidate in lists.candidates]
            columns[DECODER_PREFIX + name] = np.array(values)
        return columns

    def sparse(self, features: Features, lengths: NDArray[np.generic]) -> csr_array:
        by_engine = engine_word_features(features)
        return by_engine + super().sparse(features, lengths) if self.reads_outputs else by_engine

    def check_decoder(self, inputs: Sequence[Input]) -> None:
        listed = [candidate for item in inputs for candidate in item.candidates]
        for name in sorted({candidate.system or "" for candidate in listed} - {*self.engines}):
            warn(f"The model passes over {name!r}. It knows the engines {', '.join(self.engines)}.")
        for name in sorted({*self.decoder} - {name for c in listed for name in c.features}):
            warn(f"These candidates lack the feature {name}, so the model chooses without it.")


def typical_difference(sample: Features) -> float:
    """Return the mean of 1 less the similarity of two outputs for one source."""
    return max(1 - float(sample.engine_columns(())["list_agreement"].mean()), MIN_DIFFERENCE)


def read_space(stored: Mapping[str, Any]) -> FeatureSpace:
    """Rebuild either kind of space from its stored fields."""
    if "contexts" not in stored:
        return FeatureSpace(**stored)
    contexts = [Context(**fields) for fields in stored["contexts"]]
    return ChoiceSpace(**{**stored, "contexts": contexts})


def _centred(lists: Lists, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Subtract the mean of each list's known values. An unknown value becomes 0."""
    is_known, filled = np.isfinite(values), np.nan_to_num(values)
    mean = lists.list_mean(filled) / lists.list_mean(is_known).clip(min=1e-9)
    return (filled - mean) * is_known
