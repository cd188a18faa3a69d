"""Which features a model uses, and the scales that it saw them at."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfl.errors import CflError
from cfl.features import dense
from cfl.features.dense import COLUMN_PREFIX, PLACES, Columns
from cfl.features.engines import engine_features, similarities
from cfl.features.lists import Lists
from cfl.features.sparse import named_features, source_features, word_features
from cfl.records import RATER, Input
from cfl.words import CURRENT_RULE, FIRST_RULE

MAX_DENSE_DECODER_FEATURES = 64


class Features(Lists):
    """Lists that cache their features, so that a policy and a reward model share the work."""

    def __init__(self, inputs: Sequence[Input], word_rule: int = CURRENT_RULE) -> None:
        super().__init__(inputs, word_rule)
        self._engine_columns: dict[tuple[str, ...], Columns] = {}

    def with_word_rule(self, rule: int) -> "Features":
        """Return the same lists, as a model that was trained with this rule for words sees them."""
        return self if rule == self.word_rule else Features(self.inputs, rule)

    @cached_property
    def text_columns(self) -> Columns:
        return dense.text_features(self)

    @cached_property
    def list_columns(self) -> Columns:
        return dense.list_features(self)

    def engine_columns(self, engines: Sequence[str]) -> Columns:
        key = tuple(engines)
        if key not in self._engine_columns:
            self._engine_columns[key] = engine_features(self, self.similarities, engines)
        return self._engine_columns[key]

    @cached_property
    def words(self) -> csr_array:
        return word_features(self)

    @cached_property
    def similarities(self) -> csr_array:
        return similarities(self)

    def only(self, wanted: NDArray[np.bool_]) -> "Features":
        """Return the lists with only the `wanted` [N] candidates, and their cached features."""
        is_wanted, inputs = iter(wanted.tolist()), []
        for item in self.inputs:
            inputs.append(replace(item, candidates=[c for c in item.candidates if next(is_wanted)]))
        fewer, entries = Features(inputs, self.word_rule), np.flatnonzero(wanted)
        if "output_words" in vars(self):
            fewer.source_texts, fewer.source_words = self.source_texts, self.source_words
            fewer.output_words = self.output_words.of(wanted)
        if "words" in vars(self):
            fewer.words = self.words[entries]
        if "text_columns" in vars(self):
            fewer.text_columns = {name: cells[entries] for name, cells in self.text_columns.items()}
        if "similarities" in vars(self):
            fewer.similarities = self.similarities[entries][:, entries]
        return fewer


@dataclass(frozen=True)
class FeatureSpace:
    """A model's features. It is stored with the model, under the names of these fields."""

    uses_lists: bool
    decoder: Sequence[str] = ()
    """The decoder's features that are common enough to be dense."""
    numeric_columns: Sequence[str] = ()
    category_columns: Sequence[str] = ()
    typical_length: float = 1.0
    means: dict[str, float] = field(default_factory=dict)
    deviations: dict[str, float] = field(default_factory=dict)
    engines: Sequence[str] = ()
    word_rule: int = FIRST_RULE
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
        **fields: Any,
    ) -> Self:
        """Choose the features and their scales from a sample. `fields` sets any other fields."""
        counts = Counter(name for candidate in sample.candidates for name in candidate.features)
        # What cfl notes of its own proposals says nothing of a decoder.
        counts = Counter({name: n for name, n in counts.items() if not name.startswith("cfl_")})
        common = counts.most_common(MAX_DENSE_DECODER_FEATURES if uses_lists else 0)
        decoder = sorted(name for name, count in common if 2 * count >= len(sample))
        length = float(sample.outputs.lengths.mean())
        fields.setdefault("engines", sorted({c.system for c in sample.candidates if c.system}))
        fields["word_rule"] = sample.word_rule
        space = cls(uses_lists, decoder, numeric_columns, category_columns, length, **fields)
        unwanted = () if dense.order_is_informative(sample) else PLACES
        means, deviations = {}, {}
        for name, column in space._columns(sample).items():
            if name not in unwanted:
                values = column[np.isfinite(column)]
                means[name] = float(values.mean()) if len(values) else 0.0
                deviations[name] = space._deviation(name, values)
        return replace(space, means=means, deviations=deviations)

    def stored(self) -> dict[str, Any]:
        """Give its fields as JSON. The first word rule is left out, so that no version changes."""
        fields = asdict(self)
        if self.word_rule == FIRST_RULE:
            del fields["word_rule"]
        return fields

    def _deviation(self, name: str, values: NDArray[np.float64]) -> float:
        return float(values.std()) if len(values) and np.ptp(values) > 1e-12 else 1.0

    @property
    def names(self) -> list[str]:
        return list(self.means)

    def called(self, lists: Lists) -> NDArray[np.bool_] | None:
        """Say which candidates [N] a policy may choose, or return None for all of them."""
        return None

    def dense(self, features: Features, listed: bool = True) -> NDArray[np.float32]:
        """Return the standardised features, [N, D]. One that is unknown takes its mean.

        Unless the candidates are `listed`, so do all that compare one with its list.
        """
        columns = self._columns(features, listed)
        matrix = np.zeros((len(features), len(self.means)), dtype=np.float32)
        for index, name in enumerate(self.means):
            if name in columns:
                matrix[:, index] = (columns[name] - self.means[name]) / self.deviations[name]
        return np.nan_to_num(matrix).clip(-self.max_deviations, self.max_deviations)

    def dense_within_lists(self, features: Features) -> NDArray[np.float32] | csr_array:
        """As `dense`, but each list may be off by a constant. That can leave most cells empty."""
        return self.dense(features)

    def sparse(self, features: Features, lengths: NDArray[np.generic]) -> csr_array:
        """Return the hashed features, [N, SPARSE_SIZE].

        Word features count by their share of `lengths` [N], as one wrong word does in a rating.
        """
        scale = np.sqrt(self.typical_length + 1) / (lengths.astype(np.float32) + 1)
        words = features.words
        values = words.data * np.repeat(scale, np.diff(words.indptr)).astype(np.float32)
        scaled = csr_array((values, words.indices, words.indptr), shape=words.shape)
        decoder = frozenset(self.decoder) if self.uses_lists else None
        named = named_features(features, decoder, self.category_columns)
        return scaled + named if named.nnz else scaled

    def sparse_within_lists(self, features: Features) -> csr_array:
        """As `sparse`, with one scale for a whole list, so that its shared words cancel."""
        return self.sparse(features, features.list_mean(features.outputs.lengths))

    @property
    def source_columns(self) -> list[bool]:
        """Which dense features are the same whatever the output."""
        return [name.startswith(("source_", COLUMN_PREFIX)) for name in self.means]

    def source_sparse(self, features: Features) -> csr_array:
        """Return [B, SPARSE_SIZE]: each source's words, its categories and its rater."""
        scale = np.sqrt(self.typical_length + 1) / (features.sources.lengths + 1)
        return source_features(features, scale, [*self.category_columns, RATER])

    def knows_decoder_of(self, inputs: Sequence[Input]) -> bool:
        """Say whether these lists have most of the decoder's features that the model knows."""
        present = {name for item in inputs for c in item.candidates for name in c.features}
        return not present or 2 * len(present.intersection(self.decoder)) >= len(self.decoder)

    def check_decoder(self, inputs: Sequence[Input]) -> None:
        if not self.knows_decoder_of(inputs):
            raise CflError(
                "These candidates come from another decoder: the model expects the features "
                f"{', '.join(self.decoder)}. Use the decoder that wrote the model's log."
            )

    def _columns(self, features: Features, listed: bool = True) -> Columns:
        columns = features.text_columns | dense.column_features(features, self.numeric_columns)
        if self.uses_lists and listed:
            columns |= features.list_columns | dense.decoder_features(features, self.decoder)
            columns |= dense.place_features(features)
            if self.engines:
                columns |= features.engine_columns(self.engines)
        return columns
