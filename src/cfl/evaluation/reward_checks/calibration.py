"""Whether a reward model's predictions come true."""

from itertools import islice

import numpy as np

from cfl.logging.store import Log
from cfl.rewards.base import RewardModel

BLOCKS, BINS = 4, 10


def calibration_points(log: Log, model: RewardModel) -> list[tuple[float, float]]:
    """Return the mean predicted and observed reward in each tenth of the model's predictions."""
    blocks = islice(log.rated_rows(), BLOCKS)
    pairs = np.concatenate([np.c_[model.predict_logged(rows), rows.rewards] for rows in blocks])
    parts = np.array_split(pairs[np.argsort(pairs[:, 0], kind="stable")], BINS)
    return [(float(part[:, 0].mean()), float(part[:, 1].mean())) for part in parts if len(part)]
