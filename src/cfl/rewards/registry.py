"""The kinds of reward model: fitting, storing and opening them."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pkgutil import resolve_name
from typing import Any, Protocol

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.policies.trained_on import TrainedOn
from cfl.records import Location
from cfl.rewards.base import (
    MIN_RATINGS,
    Fit,
    FitOptions,
    GivenReward,
    Ratings,
    RewardModel,
    TooFewSources,
)
from cfl.rewards.protocol import Reward
from cfl.storage.folder import Folder
from cfl.storage.formats import REWARD_MODEL

# Each module is a `RewardModelModule`. Ratings are offered to the last one first.
REWARD_MODELS = {
    "forest": "cfl.rewards.forest",
}


class RewardModelModule(Protocol):
    def fit(self, ratings: Ratings, options: FitOptions) -> Fit | None:
        """Fit a model, or return None to leave these ratings and options to another kind."""

    def read(self, folder: Folder, header: Mapping[str, Any]) -> RewardModel:
        """Open what `RewardModel.write_weights` wrote."""


def fit_reward_model(ratings: Ratings, options: FitOptions) -> tuple[str, Fit]:
    """Fit the first kind of model that takes these ratings, and return its name and its fit."""
    for name in reversed(REWARD_MODELS):
        module: RewardModelModule = resolve_name(REWARD_MODELS[name])
        if fit := module.fit(ratings, options):
            return name, fit
    raise CflError("No kind of reward model takes these options.")


def default_reward_model(ratings: Ratings, seed: int) -> RewardModel | None:
    """Fit a model that only judges, or return None where the ratings or sources are too few."""
    if ratings.rated < MIN_RATINGS:
        return None
    try:
        return fit_reward_model(ratings, FitOptions(seed=seed, only_judges=True))[1].model
    except TooFewSources:
        return None


def judging_reward_model(
    given: Location | Reward | None, ratings: Ratings, device: str, seed: int
) -> RewardModel | None:
    """Open the model that the user gave, or else fit the default one on these ratings."""
    if given is None:
        return default_reward_model(ratings, seed)
    return open_reward_model(given, device)


def save_reward_model(
    folder: Folder, kind: str, fit: Fit, made_by: Mapping[str, Any], trained_on: TrainedOn
) -> None:
    """Write a fitted model with its accuracy, the job that made it and the rows that it saw."""
    figures = {"out_of_fold": asdict(fit.out_of_fold), "importances": fit.importances}
    stored = fit.model.write_weights(folder) | trained_on.write(folder)
    REWARD_MODEL.write(folder, {"kind": kind, **stored, "made_by": made_by, **figures})


@checks_arguments
def load_reward_model(location: Location) -> RewardModel:
    """Open a folder that `fit-dm` wrote."""
    folder = Folder(location)
    with REWARD_MODEL.read(folder) as header:
        name = header.get("kind", "forest")
        if name not in REWARD_MODELS:
            raise CflError(f"{folder} is of the unknown kind {name!r}. Upgrade cfl.")
        module: RewardModelModule = resolve_name(REWARD_MODELS[name])
        return module.read(folder, header)


def open_reward_model(reward: Location | Reward, device: str = "auto") -> RewardModel:
    """Turn what `--dm` takes, a folder or a function or a model, into a model."""
    if isinstance(reward, str | os.PathLike):
        model = load_reward_model(reward)
        model.run_on(device)
        return model
    return reward if isinstance(reward, RewardModel) else GivenReward(reward)
