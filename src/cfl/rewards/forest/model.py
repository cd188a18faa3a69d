"""The direct-method reward model, cross-fitted by source."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfl.checks import check, check_records
from cfl.features.space import Features, FeatureSpace
from cfl.features.word_alignments import WordAlignments
from cfl.records import Candidate, Input
from cfl.rewards.base import BLIND, FULL, RatedRows, RewardModel
from cfl.rewards.encoder import NAMES, Encoder
from cfl.rewards.forest.plausibility import Norms, Plausibility
from cfl.rewards.forest.regressor import Blend, Examples, Forest, Linear, Reading, Regressor
from cfl.storage.folder import Folder
from cfl.storage.folds import FOLDS, HELD_OUT_FOLD, source_buckets
from cfl.storage.formats import digest, read_arrays, write_arrays

ARRAYS = "regressors.safetensors"


@dataclass(frozen=True)
class ForestModel(RewardModel):
    """Predicts the reward of any (x, y), always by a regressor that saw no rating of that x.

    `regressors[k]` scores fold k. `blind[k]` does too, and has not seen the held-out fold either:
    a policy trained on its predictions can be judged fairly on the held-out rows.
    """

    space: FeatureSpace
    regressors: Sequence[Regressor]
    blind: Sequence[Regressor]
    plausibility: Plausibility | None = None
    encoder: Encoder | None = None

    @property
    def shares_threads(self) -> bool:
        return self.encoder is None

    def __call__(self, inputs: Sequence[Input], outputs: Sequence[str]) -> NDArray[np.float64]:
        check_records(inputs, Input, "inputs")
        check(list(outputs), list[str], "outputs")
        # One input may come with several outputs, and its list is scored once for them all.
        distinct = {id(item): item for item in inputs}
        rows = {key: row for row, key in enumerate(distinct)}
        lists = Features(list(distinct.values()))
        return self.of_outputs(lists, [rows[id(item)] for item in inputs], outputs)

    def of_outputs(
        self, features: Features, rows: Sequence[int], outputs: Sequence[str]
    ) -> NDArray[np.float64]:
        entries, predictions = features.entries_of(rows, outputs), np.zeros(len(outputs))
        listed = entries >= 0
        if unlisted := np.flatnonzero(~listed).tolist():
            alone = [
                replace(features.inputs[rows[k]], candidates=[Candidate(outputs[k])])
                for k in unlisted
            ]
            predictions[unlisted] = self._full(Features(alone), np.arange(len(alone)), listed=False)
        if listed.any():
            predictions[listed] = self._full(
                *_lists_holding(features, entries[listed]), listed=True
            )
        return predictions

    def _full(
        self, features: Features, entries: NDArray[np.intp], listed: bool
    ) -> NDArray[np.float64]:
        wanted, place = np.unique(entries, return_inverse=True)
        return self._predict(features, wanted, listed, with_blind=False)[place, FULL]

    def predict(self, features: Features, listed: bool = True) -> NDArray[np.float64]:
        return self._predict(features, np.arange(len(features)), listed, with_blind=True)

    def _predict(
        self, features: Features, entries: NDArray[np.intp], listed: bool, with_blind: bool
    ) -> NDArray[np.float64]:
        is_familiar = self.space.uses_lists and self.space.knows_decoder_of(features.inputs)
        dense = self.space.dense(features, listed and is_familiar)
        examples = examples_of(self.space, features, dense, self.encoder)
        folds = (source_buckets(i.text for i in features.inputs) % FOLDS)[features.row[entries]]
        predictions = np.zeros((len(entries), 2))
        for fold in np.unique(folds).tolist():
            some = examples.take(entries[wanted := folds == fold])
            predictions[wanted] = self.regressors[fold].predict(some)[:, None]
            if with_blind and fold != HELD_OUT_FOLD:
                predictions[wanted, BLIND] = self.blind[fold].predict(some)
        if self.plausibility is not None:
            predictions *= self.plausibility.discount(features, listed, is_familiar)[entries, None]
        return predictions.clip(max=1)

    def of_logged(self, rows: RatedRows) -> NDArray[np.float64]:
        if self.space.uses_lists:
            return super().of_logged(rows)
        pairs = zip(rows.inputs, rows.texts, strict=True)
        return self([replace(item, candidates=[Candidate(y)]) for item, y in pairs], rows.texts)

    def run_on(self, device: str) -> None:
        if self.encoder:
            self.encoder.device = device

    def fingerprint(self) -> str:
        return digest([asdict(self.space), [digest(a.tobytes()) for a in self._arrays().values()]])

    def _arrays(self) -> dict[str, NDArray[Any]]:
        wholes: dict[str, Any] = {
            f"{group}.{fold}": regressor
            for group, regressors in (("full", self.regressors), ("blind", self.blind))
            for fold, regressor in enumerate(regressors)
        }
        wholes |= {"plausibility": self.plausibility} if self.plausibility else {}
        return {
            f"{whole}.{part}.{name}": array
            for whole, parts in wholes.items()
            for part, named in asdict(parts).items()
            for name, array in (named or {}).items()
        }

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        checksum = write_arrays(folder, ARRAYS, self._arrays())
        encoder = self.encoder.describe() if self.encoder else None
        return {"features": asdict(self.space), "encoder": encoder, "sha256": checksum}

    @classmethod
    def read(cls, folder: Folder, header: Mapping[str, Any]) -> "ForestModel":
        arrays = read_arrays(folder, ARRAYS, header["sha256"])

        def parts(whole: str, *kinds: tuple[str, Any]) -> dict[str, Any]:
            return {
                part: kind(*(arrays[f"{whole}.{part}.{item.name}"] for item in fields(kind)))
                for part, kind in kinds
                if f"{whole}.{part}.{fields(kind)[0].name}" in arrays
            }

        kinds = [("forest", Forest), ("linear", Linear), ("blend", Blend)]
        kinds += [("source_forest", Forest), ("source_linear", Linear), ("reading", Reading)]
        full, blind = (
            [Regressor(**parts(f"{group}.{fold}", *kinds)) for fold in range(FOLDS)]
            for group in ("full", "blind")
        )
        guard = parts(
            "plausibility",
            ("forward", WordAlignments),
            ("backward", WordAlignments),
            ("forest", Forest),
            ("norms", Norms),
        )
        space = FeatureSpace(**header["features"])
        encoder = Encoder(**header["encoder"]) if header.get("encoder") else None
        return cls(space, full, blind, Plausibility(**guard) if guard else None, encoder)


def _lists_holding(
    features: Features, entries: NDArray[np.intp]
) -> tuple[Features, NDArray[np.intp]]:
    """Only the lists that hold these entries, and the entries' places among them."""
    used, row = np.unique(features.row[entries], return_inverse=True)
    if len(used) == len(features.inputs):
        return features, entries
    fewer = Features([features.inputs[k] for k in used])
    return fewer, fewer.starts[row] + features.rank[entries]


def examples_of(
    space: FeatureSpace, features: Features, dense: NDArray[np.float32], encoder: Encoder | None
) -> Examples:
    sparse = space.sparse(features, features.outputs.lengths)
    of_source = dense[features.starts][:, space.of_source]
    encoded = encoder(features) if encoder else np.zeros((len(features), 0), np.float16)
    dense = np.hstack([dense, encoded[:, : len(NAMES)]])
    return Examples(dense, sparse, of_source, space.source_sparse(features), features.row, encoded)
