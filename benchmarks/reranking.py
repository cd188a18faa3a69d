"""Gains of every Gibbs learner, with default settings, on stored t5-small lists."""

from pathlib import Path
from typing import Any

from common import parser, scratch, show, timed

import cfl

TARGET_LANGUAGE = {"multi30k": "de", "ted": "fr"}
ESTIMATORS = {
    "deterministic": ("dpm", "dpm-r", "dc", "cdc", "dm"),
    "stochastic": ("ips", "ips-r", "dr", "cdr"),
}


def files(data: Path, corpus: str, split: str) -> dict[str, Any]:
    stem = data / "nbest-t5" / corpus / split
    suffixes = {"source": "en", "reference": TARGET_LANGUAGE[corpus], "nbest": "nbest.gz"}
    return {name: f"{stem}.{suffix}" for name, suffix in suffixes.items()}


def measure(data: Path, corpus: str, split: str, seed: int, home: Path) -> None:
    training = files(data, corpus, "train") | {"seed": seed}
    seconds = {}
    for mode, names in ESTIMATORS.items():
        log, dm = home / mode, home / f"{mode}.dm"
        cfl.log(cfl.LogSettings(**training, mode=mode, out=log))
        _, fitting = timed(cfl.fit_dm, cfl.FitDmSettings(logs=log, seed=seed, out=dm))
        for name in names:
            settings = cfl.LearnSettings(
                logs=log, dm=dm, estimator=name, seed=seed, out=home / name
            )
            seconds[name] = fitting + timed(cfl.learn, settings)[1]
    online = cfl.BanditSettings(**training, out=home / "online el")
    seconds["online el"] = timed(cfl.bandit, online)[1]
    for name in ("mert", "expected-reward"):
        oracle = cfl.TrainSettings(**training, objective=name, out=home / name)
        seconds[name] = timed(cfl.train, oracle)[1]
    policies = [home / name for name in ("deterministic", *seconds)]
    first, *learned = cfl.compare(
        cfl.CompareSettings(policies=policies, **files(data, corpus, split))
    ).systems
    rows = [
        [name, f"{system.bleu.gain:+.2f}", f"{system.bleu.p_value:.4f}", f"{seconds[name]:.0f}"]
        for name, system in zip(seconds, learned, strict=True)
    ]
    show(rows, [f"{corpus}, from {first.bleu.value:.2f}", "BLEU gain", "p", "seconds"])


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--corpus", nargs="+", choices=TARGET_LANGUAGE, default=TARGET_LANGUAGE)
    arguments.add_argument("--split", choices=("dev", "test"), default="test")
    arguments.add_argument("--seed", type=int, default=0)
    chosen = arguments.parse_args()
    for corpus_name in chosen.corpus:
        with scratch() as folder:
            measure(chosen.data, corpus_name, chosen.split, chosen.seed, folder)
