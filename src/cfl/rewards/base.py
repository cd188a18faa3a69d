"""What a reward model provides, and what it is fitted on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.features.space import Features
from cfl.records import Input, Location
from cfl.rewards.asking import ask
from cfl.rewards.protocol import Reward
from cfl.storage.folder import Folder
from cfl.storage.formats import UNKNOWN_CONTENT

# The two columns of `RewardModel.predict`.
FULL, BLIND = 0, 1
# Fewer ratings are not worth a model.
MIN_RATINGS = 50
# About the standard deviation of grades, by which they are put on the ratings' scale.
GRADE_DEVIATION = 0.25


class RewardModel(ABC):
    """A `Reward` that stands in for ratings that the log lacks."""

    @abstractmethod
    def __call__(self, inputs: Sequence[Input], outputs: Sequence[str]) -> NDArray[np.float64]: ...

    @property
    def shares_threads(self) -> bool:
        """Whether several threads may call it at once."""
        return False

    def predict_outputs(
        self, features: Features, rows: Sequence[int], outputs: Sequence[str]
    ) -> NDArray[np.float64]:
        """Predict the reward of each output for its row of `features.inputs`.

        This equals a call of the model, but can use the features that are cached.
        """
        return self([features.inputs[row] for row in rows], outputs)

    def predict(self, features: Features) -> NDArray[np.float64]:
        """Return [N, 2]: each candidate's FULL prediction, and one BLIND to the held-out rows."""
        inputs = [features.inputs[row] for row in features.row]
        rewards = self(inputs, [candidate.text for candidate in features.candidates])
        return np.stack([rewards, rewards], 1)

    def predict_logged(self, rows: "RatedRows") -> NDArray[np.float64]:
        """Predict the rewards of what a real system showed, whether or not its lists are known."""
        return self(rows.inputs, rows.texts)

    def run_on(self, device: str) -> None:  # noqa: B027
        """Set the device for any network that the model has."""

    def fingerprint(self) -> str:
        """Return a text that is equal for models that predict alike."""
        return UNKNOWN_CONTENT

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        """Store the model, and return the header's fields about it."""
        return {}


class GivenReward(RewardModel):
    """A reward that was not fitted on the log, such as a user's function."""

    def __init__(self, reward: Reward) -> None:
        self.reward = reward

    def __call__(self, inputs: Sequence[Input], outputs: Sequence[str]) -> NDArray[np.float64]:
        return ask(self.reward, inputs, outputs)


class RatedRows(Protocol):
    """B rows of a log: the inputs, the outputs that were shown, and their ratings."""

    @property
    def inputs(self) -> Sequence[Input]: ...

    @property
    def texts(self) -> Sequence[str]: ...

    @property
    def rewards(self) -> NDArray[np.float64]: ...


@dataclass(frozen=True)
class GradedLists:
    """B inputs whose N candidates are graded by corrections, marks or preferences."""

    inputs: Sequence[Input]
    grades: NDArray[np.float64]
    """[N], with NaN for the ungraded. Only differences within a list count."""
    weights: NDArray[np.float64]
    """[B]: how much each list counts."""
    are_listed: bool
    """Whether these are the lists of the log, and not bare texts."""


Reader = Callable[[], Iterator[RatedRows]]


class Ratings(Protocol):
    """The rated rows of some logs."""

    @property
    def rated(self) -> int: ...

    @property
    def has_candidates(self) -> bool: ...

    def is_numeric(self, column: str) -> bool: ...

    @property
    def block_count(self) -> int: ...

    def sample(self, share: float, seed: int) -> Iterator[RatedRows]: ...

    def sample_readers(self, share: float, seed: int) -> Iterator[Reader]:
        """Yield what reads each of the sample's blocks, so that several processes can."""

    def comparisons(self, limit: int, seed: int) -> Iterator[GradedLists]:
        """Yield the lists that are graded by at most about `limit` rows of each other feedback."""


@dataclass(frozen=True)
class FitOptions:
    features: Sequence[str] = ()
    """The kept columns that the model may use."""
    trees: int = 20
    max_rows: int = 50_000
    seed: int = 0
    encoder: Location | None = None
    device: str = "auto"
    only_judges: bool = False
    """Whether no policy will learn from it, so that it needs no blind predictions."""


class TooFewSources(CflError):
    """The rated sources do not fill enough folds to cross-fit a model."""


@dataclass(frozen=True)
class Accuracy:
    """How well predictions match ratings. `rmse_of_mean` is the error of a constant prediction."""

    rows: int
    rmse: float
    rmse_of_mean: float
    correlation: float | None
    """Pearson's; None where the rewards or the predictions are constant."""

    @classmethod
    def measure(cls, predictions: NDArray[np.float64], rewards: NDArray[np.float64]) -> "Accuracy":
        varies = min(np.ptp(predictions), np.ptp(rewards)) > 1e-9
        return cls(
            rows=len(rewards),
            rmse=float(np.sqrt(np.mean((predictions - rewards) ** 2))),
            rmse_of_mean=float(rewards.std()),
            correlation=float(np.corrcoef(predictions, rewards)[0, 1]) if varies else None,
        )


@dataclass(frozen=True)
class Fit:
    model: RewardModel
    out_of_fold: Accuracy
    importances: Mapping[str, float]
