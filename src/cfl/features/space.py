"""Which features a model uses, and the scales that it saw them at."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfl.errors import CflError
from cfl.features.dense import (
    COLUMN_PREFIX,
    PLACES,
    Columns,
    column_features,
    decoder_features,
    list_features,
    order_is_news,
    place_features,
    text_features,
)
from cfl.features.engines import engine_features, similarities
from cfl.features.lists import Lists
from cfl.features.sparse import named_features, source_features, word_features
from cfl.records import RATER, Input

MAX_DENSE_DECODER_FEATURES = 64


class Features(Lists):
    """Lists that keep their features, so that a policy and a reward model share the work."""

    @cached_property
    def text_columns(self) -> Columns:
        return text_features(self)

    @cached_property
    def list_columns(self) -> Columns:
        return list_features(self)

    def engine_columns(self, engines: Sequence[str]) -> Columns:
        if (key := tuple(engines)) not in self._by_engines:
            self._by_engines[key] = engine_features(self, self.similarities, engines)
        return self._by_engines[key]

    @cached_property
    def _by_engines(self) -> dict[tuple[str, ...], Columns]:
        return {}

    @cached_property
    def words(self) -> csr_array:
        return word_features(self)

    @cached_property
    def similarities(self) -> csr_array:
        return similarities(self)

    def only(self, wanted: NDArray[np.bool_]) -> "Features":
        """The lists with only the `wanted` of their N entries, and what is known of those."""
        keeps = iter(wanted.tolist())
        fewer = Features(
            [replace(i, candidates=[c for c in i.candidates if next(keeps)]) for i in self.inputs]
        )
        entries, known = np.flatnonzero(wanted), vars(self)
        if "text_columns" in known:
            fewer.text_columns = {name: own[entries] for name, own in self.text_columns.items()}
        if "similarities" in known:
            fewer.similarities = self.similarities[entries][:, entries]
        return fewer


@dataclass(frozen=True)
class FeatureSpace:
    uses_lists: bool
    decoder: Sequence[str] = ()
    numeric_columns: Sequence[str] = ()
    category_columns: Sequence[str] = ()
    typical_length: float = 1.0
    means: dict[str, float] = field(default_factory=dict)
    deviations: dict[str, float] = field(default_factory=dict)
    engines: Sequence[str] = ()
    # Further out than this many deviations, a linear model would extrapolate wildly.
    max_deviations: ClassVar[float] = 10.0
    follows_scores: ClassVar[bool] = True
    """Whether a policy adds its weighted features to the decoder's scores."""

    @classmethod
    def fit(
        cls,
        sample: Features,
        uses_lists: bool = True,
        numeric_columns: Sequence[str] = (),
        category_columns: Sequence[str] = (),
        **more: Any,
    ) -> Self:
        counts = Counter(name for candidate in sample.candidates for name in candidate.features)
        common = counts.most_common(MAX_DENSE_DECODER_FEATURES if uses_lists else 0)
        decoder = sorted(name for name, count in common if 2 * count >= len(sample))
        length = float(sample.outputs.lengths.mean())
        more.setdefault("engines", sorted({c.system for c in sample.candidates if c.system}))
        space = cls(uses_lists, decoder, numeric_columns, category_columns, length, **more)
        unwanted = () if order_is_news(sample) else PLACES
        columns = space._columns(sample)
        known = {name: v[np.isfinite(v)] for name, v in columns.items() if name not in unwanted}
        return replace(
            space,
            means={name: float(v.mean()) if len(v) else 0.0 for name, v in known.items()},
            deviations={name: space._deviation(name, v) for name, v in known.items()},
        )

    def _deviation(self, name: str, values: NDArray[np.float64]) -> float:
        return float(values.std()) if len(values) and np.ptp(values) > 1e-12 else 1.0

    @property
    def names(self) -> list[str]:
        return list(self.means)

    def called(self, lists: Lists) -> NDArray[np.bool_] | None:
        """[N]: the entries that a policy chooses among, unless it is all of them."""
        return None

    def dense(self, features: Features, listed: bool = True) -> NDArray[np.float32]:
        """Standardised features, [N, D]. One that is unknown takes its mean."""
        columns = self._columns(features, listed)
        matrix = np.zeros((len(features), len(self.means)), dtype=np.float32)
        for index, name in enumerate(self.means):
            if name in columns:
                matrix[:, index] = (columns[name] - self.means[name]) / self.deviations[name]
        return np.nan_to_num(matrix).clip(-self.max_deviations, self.max_deviations)

    def sparse(self, features: Features, lengths: NDArray[np.generic]) -> csr_array:
        """Word features count by their share of `lengths`, as one wrong word does in a rating."""
        scale = np.sqrt(self.typical_length + 1) / (lengths.astype(np.float32) + 1)
        words = features.words
        values = words.data * np.repeat(scale, np.diff(words.indptr)).astype(np.float32)
        scaled = csr_array((values, words.indices, words.indptr), shape=words.shape)
        decoder = frozenset(self.decoder) if self.uses_lists else None
        named = named_features(features, decoder, self.category_columns)
        return scaled + 0.3 * named if named.nnz else scaled

    @property
    def of_source(self) -> list[int]:
        """The places of the dense features that are the same whatever the output."""
        return [
            i for i, name in enumerate(self.means) if name.startswith(("source_", COLUMN_PREFIX))
        ]

    def source_sparse(self, features: Features) -> csr_array:
        """One row an input: the source's words, its categories and its rater."""
        scale = np.sqrt(self.typical_length + 1) / (features.sources.lengths + 1)
        return source_features(features, scale, [*self.category_columns, RATER])

    def knows_decoder_of(self, inputs: Sequence[Input]) -> bool:
        """Whether these lists carry most of the decoder features that the model was fitted on."""
        present = {name for item in inputs for c in item.candidates for name in c.features}
        return not present or 2 * len(present.intersection(self.decoder)) >= len(self.decoder)

    def check_decoder(self, inputs: Sequence[Input]) -> None:
        if not self.knows_decoder_of(inputs):
            raise CflError(
                "These candidates come from another decoder: the model expects the features "
                f"{', '.join(self.decoder)}. Use the decoder that wrote the model's log."
            )

    def _columns(self, features: Features, listed: bool = True) -> Columns:
        columns = features.text_columns | column_features(features, self.numeric_columns)
        if self.uses_lists and listed:
            columns |= features.list_columns | decoder_features(features, self.decoder)
            columns |= place_features(features)
            columns |= features.engine_columns(self.engines) if self.engines else {}
        return columns
