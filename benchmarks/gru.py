"""Train the GRU on Tatoeba, French to English, and adapt it to Multi30k. Reruns resume."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import parser, show, timed

import cfl


def files(data: Path, corpus: str, split: str) -> dict[str, Any]:
    return {"source": data / corpus / f"{split}.fr", "reference": data / corpus / f"{split}.en"}


def step(command: Callable[[Any], Any], settings: Any) -> Path:
    if not settings.out.exists() or (settings.out / "_job.json").exists():
        result, seconds = timed(command, settings)
        print(f"{seconds:.0f} s: {result}", flush=True)
    return settings.out


def measure(data: Path, home: Path, split: str) -> None:
    seed = step(
        cfl.train,
        cfl.TrainSettings(family="gru", **files(data, "tatoeba", "train"), out=home / "seed"),
    )
    new = {"policy": seed, **files(data, "multi30k", "train"), "metric": "ggleu"}
    log = step(cfl.log, cfl.LogSettings(**new, out=home / "log"))
    dm = step(cfl.fit_dm, cfl.FitDmSettings(logs=log, out=home / "dm"))
    systems = {
        "out of domain": seed,
        "online el, baseline": step(cfl.bandit, cfl.BanditSettings(**new, out=home / "el")),
        "offline dc, reranker": step(
            cfl.learn, cfl.LearnSettings(logs=log, dm=dm, out=home / "dc-gibbs")
        ),
        "fine-tuned on references": step(
            cfl.train, cfl.TrainSettings(**new, epochs=1, out=home / "tuned")
        ),
    }
    splits = {"multi30k": "val" if split == "dev" else split, "tatoeba": split}
    rows = [[name] for name in systems]
    for corpus, name in splits.items():
        compared = cfl.compare(
            cfl.CompareSettings(policies=list(systems.values()), **files(data, corpus, name))
        )
        for row, system in zip(rows, compared.systems, strict=True):
            bleu = system.bleu
            row += [f"{bleu.value:.2f}", "" if bleu.gain is None else f"{bleu.gain:+.2f}"]
    show(rows, ["", "Multi30k", "gain", "Tatoeba", "gain"])


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--out", type=Path, default=Path("runs/gru"))
    arguments.add_argument("--split", choices=("dev", "test"), default="test")
    chosen = arguments.parse_args()
    measure(chosen.data, chosen.out, chosen.split)
