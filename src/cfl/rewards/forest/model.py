"""The direct-method reward model, cross-fitted by source."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfl.checks import check, check_records
from cfl.features.space import Features, FeatureSpace
from cfl.features.word_alignments import WordAlignments
from cfl.records import Input
from cfl.rewards.base import BLIND, FULL, RatedRows, RewardModel
from cfl.rewards.encoder import Encoder
from cfl.rewards.forest.examples import examples_of, without_lists
from cfl.rewards.forest.plausibility import Discount, Norms, Plausibility
from cfl.rewards.forest.regressor import Blend, EncoderLinear, Forest, Linear, Regressor
from cfl.storage.folder import Folder
from cfl.storage.folds import FOLDS, HELD_OUT_FOLD, source_buckets
from cfl.storage.formats import digest, read_arrays, write_arrays

ARRAYS = "regressors.safetensors"
# The class of each field of a `Regressor` or a `Plausibility`.
PART_CLASSES: dict[str, Any] = {
    "forest": Forest,
    "linear": Linear,
    "blend": Blend,
    "source_forest": Forest,
    "source_linear": Linear,
    "reading": EncoderLinear,
    "forward": WordAlignments,
    "backward": WordAlignments,
    "norms": Norms,
}


@dataclass(frozen=True)
class ForestModel(RewardModel):
    """Predicts the reward of any (x, y), always by a regressor that saw no rating of that x.

    `regressors[k]` scores fold k. `blind[k]` does too, and has not seen the held-out fold either:
    a policy trained on its predictions can be judged fairly on the held-out rows.
    """

    space: FeatureSpace
    regressors: Sequence[Regressor]
    blind: Sequence[Regressor]
    plausibility: Discount | None = None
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
        return self.predict_outputs(lists, [rows[id(item)] for item in inputs], outputs)

    def predict_outputs(
        self, features: Features, rows: Sequence[int], outputs: Sequence[str]
    ) -> NDArray[np.float64]:
        entries, predictions = features.find_entries(rows, outputs), np.zeros(len(outputs))
        is_listed = entries >= 0
        if unlisted := np.flatnonzero(~is_listed).tolist():
            inputs = [features.inputs[rows[k]] for k in unlisted]
            alone = Features(without_lists(inputs, [outputs[k] for k in unlisted]))
            predictions[unlisted] = self._predict_full(alone, np.arange(len(alone)), listed=False)
        if is_listed.any():
            lists, entries = _lists_containing(features, entries[is_listed])
            predictions[is_listed] = self._predict_full(lists, entries, listed=True)
        return predictions

    def predict(self, features: Features) -> NDArray[np.float64]:
        return self._predict(features, np.ones(len(features), bool), listed=True, with_blind=True)

    def _predict_full(
        self, features: Features, entries: NDArray[np.intp], listed: bool
    ) -> NDArray[np.float64]:
        wanted = np.bincount(entries, minlength=len(features)) > 0
        return self._predict(features, wanted, listed, with_blind=False)[entries, FULL]

    def _predict(
        self, features: Features, wanted: NDArray[np.bool_], listed: bool, with_blind: bool
    ) -> NDArray[np.float64]:
        """Return [N, 2], in which only the `wanted` candidates are filled in."""
        features = features.with_word_rule(self.space.word_rule)
        knows_lists = self.space.uses_lists and self.space.knows_decoder_of(features.inputs)
        entries = np.flatnonzero(wanted)
        examples = examples_of(self.space, features, entries, self.encoder, listed and knows_lists)
        folds = source_buckets(item.text for item in features.inputs)[features.row[entries]] % FOLDS
        predictions = np.zeros((len(features), 2))
        for fold in np.unique(folds).tolist():
            chosen, of_fold = entries[folds == fold], examples.take(folds == fold)
            full, blind = self.regressors[fold], self.blind[fold]
            by_forests = full.forests_predict(of_fold)
            predictions[chosen] = full.predict(of_fold, by_forests)[:, None]
            if with_blind and fold != HELD_OUT_FOLD:
                if not blind.has_forests_of(full):
                    by_forests = blind.forests_predict(of_fold)
                predictions[chosen, BLIND] = blind.predict(of_fold, by_forests)
        if self.plausibility is not None:
            predictions *= self.plausibility.discount(features, listed, knows_lists)[:, None]
        return predictions.clip(max=1)

    def predict_logged(self, rows: RatedRows) -> NDArray[np.float64]:
        inputs = rows.inputs if self.space.uses_lists else without_lists(rows.inputs, rows.texts)
        return self(inputs, rows.texts)

    def run_on(self, device: str) -> None:
        if self.encoder:
            self.encoder.device = device

    def fingerprint(self) -> str:
        return digest([self.space.stored(), [digest(a.tobytes()) for a in self._arrays().values()]])

    def _arrays(self) -> dict[str, NDArray[Any]]:
        """Name each array as in `full.0.forest.roots`."""
        owners: dict[str, Any] = {f"full.{k}": part for k, part in enumerate(self.regressors)}
        owners |= {f"blind.{k}": part for k, part in enumerate(self.blind)}
        if self.plausibility:
            owners["plausibility"] = self.plausibility.fitted
        return {
            f"{prefix}.{part}.{name}": array
            for prefix, owner in owners.items()
            for part, arrays in asdict(owner).items()
            for name, array in (arrays or {}).items()
        }

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        checksum = write_arrays(folder, ARRAYS, self._arrays())
        encoder = self.encoder.describe() if self.encoder else None
        return {"features": self.space.stored(), "encoder": encoder, "sha256": checksum}

    @classmethod
    def read(cls, folder: Folder, header: Mapping[str, Any]) -> "ForestModel":
        arrays = read_arrays(folder, ARRAYS, header["sha256"])

        def parts(prefix: str) -> dict[str, Any]:
            stored = {}
            for part, part_class in PART_CLASSES.items():
                keys = [f"{prefix}.{part}.{field.name}" for field in fields(part_class)]
                if keys[0] in arrays:
                    stored[part] = part_class(*[arrays[key] for key in keys])
            return stored

        plausibility = parts("plausibility")
        return cls(
            space=FeatureSpace(**header["features"]),
            regressors=[Regressor(**parts(f"full.{fold}")) for fold in range(FOLDS)],
            blind=[Regressor(**parts(f"blind.{fold}")) for fold in range(FOLDS)],
            plausibility=Plausibility(**plausibility) if plausibility else None,
            encoder=Encoder(**header["encoder"]) if header.get("encoder") else None,
        )


def _lists_containing(
    features: Features, entries: NDArray[np.intp]
) -> tuple[Features, NDArray[np.intp]]:
    """Return only the lists that contain these entries, and the entries' places among them."""
    used, row = np.unique(features.row[entries], return_inverse=True)
    if len(used) == len(features.inputs):
        return features, entries
    fewer = Features([features.inputs[k] for k in used])
    return fewer, fewer.starts[row] + features.rank[entries]
