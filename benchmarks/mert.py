"""MERT beside learners that have the same features, on stored t5-small lists."""

from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
from common import parser, scratch, show
from reranking import files

import cfl
from cfl.policies.gibbs import GibbsRanker

SEEDS = range(3)
ENCODE = GibbsRanker.encode


def without_words():
    return patch.object(
        GibbsRanker, "encode", lambda self, lists, _=None: ENCODE(self, lists, False)
    )


def learn(name: str, training: dict[str, str], log: Path, seed: int, out: Path) -> None:
    if name == "dc":
        cfl.learn(cfl.LearnSettings(logs=log, seed=seed, out=out))
    else:
        cfl.train(cfl.TrainSettings(**training, objective=name, seed=seed, out=out))


if __name__ == "__main__":
    data, rows = parser(__doc__).parse_args().data, []
    training, test = (files(data, "multi30k", split) for split in ("train", "test"))
    with scratch() as home:
        cfl.log(cfl.LogSettings(**training, out=home / "log"))
        for name, words in (("mert", 0), ("expected-reward", 0), ("dc", 0), ("expected-reward", 1)):
            models = [home / f"{name}-{words}-{seed}" for seed in SEEDS]
            with nullcontext() if words else without_words():
                for seed, out in zip(SEEDS, models, strict=True):
                    learn(name, training, home / "log", seed, out)
            rows.append([name, "dense and words" if words else "dense"])
            for split in (training, test):
                compared = cfl.CompareSettings(policies=[home / "log", *models], trials=1, **split)
                gains = [system.bleu.gain for system in cfl.compare(compared).systems[1:]]
                rows[-1].append(f"{np.mean(gains):+.2f} ({min(gains):+.2f} to {max(gains):+.2f})")
    show(rows, ["learner", "features", "gain in training BLEU", "in test BLEU"])
