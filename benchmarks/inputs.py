"""Large input files, made of Multi30k's captions repeated, and the commands that take them."""

from pathlib import Path

import numpy as np
import pandas as pd
from jobs import MODEL, PREFIX
from reranking import files

from cfl.logging.corpus import Corpus

COLUMNS = ["--id=id", "--x=x", "--y=y", "--reward=r", "--propensity=p", "--keep=q"]


def ratings_export(data: Path, rows: int, home: Path) -> Path:
    """A CSV file with random ratings. The column q holds another policy's probabilities."""
    x, y = (
        np.array((data / f"multi30k/train.{s}").read_text(encoding="utf-8").splitlines(), object)
        for s in ("en", "de")
    )
    random = np.random.default_rng(0)
    for start in range(0, rows, 50_000):
        ids = np.arange(start, min(start + 50_000, rows))
        p, q, r = random.uniform(0.1, 1, (3, len(ids))).round(3)
        texts = {"x": x[ids % len(x)], "y": y[ids % len(x)]}
        frame = pd.DataFrame({"id": ids, **texts, "r": r, "p": p, "q": q})
        frame.to_csv(home / "in.csv", mode="a", header=not start, index=False)
    return home / "in.csv"


def lists(data: Path, rows: int, home: Path, first: int = 0) -> list[str]:
    """The stored 8-best lists, as options of `cfl log`. A number makes each source a new one."""
    home.mkdir(exist_ok=True)
    inputs, references = Corpus(**files(data, "multi30k", "train")).read()
    texts = {
        name: (home / name).open("w", encoding="utf-8") for name in ("source", "reference", "nbest")
    }
    for line in range(rows):
        item = inputs[line % len(inputs)]
        print(item.text, first + line, file=texts["source"])
        print(references[line % len(inputs)], file=texts["reference"])
        for c in item.candidates:
            features = " ".join(f"{name}= {value}" for name, value in c.features.items())
            print(f"{line} ||| {c.text} ||| {features} ||| {c.score}", file=texts["nbest"])
    for stream in texts.values():
        stream.close()
    return [f"--{name}={home / name}" for name in texts]


def on_lists(data: Path, rows: int, home: Path) -> dict[str, list[str]]:
    """Commands in their order. The policy is evaluated on other rows than it learned from."""
    log, fresh, model = (str(home / name) for name in ("log", "fresh", "model"))
    old, new = (lists(data, rows, home / f"texts-{first}", first) for first in (0, rows))
    return {
        "log, from lists": ["log", *old, "--mode=stochastic", f"--out={log}"],
        "": ["log", *new, "--mode=stochastic", "--seed=1", f"--out={fresh}"],
        "learn": ["learn", log, f"--out={model}"],
        "evaluate --policy": ["evaluate", fresh, f"--policy={model}"],
    }


def captions(data: Path, rows: int, home: Path) -> dict[str, Path]:
    """Multi30k's first sources and their references."""
    for side, suffix in (("source", "en"), ("reference", "de")):
        lines = (data / f"multi30k/train.{suffix}").read_text(encoding="utf-8").split("\n")
        (home / f"{side}{rows}").write_text("\n".join(lines[:rows]) + "\n", encoding="utf-8")
    return {side: home / f"{side}{rows}" for side in ("source", "reference")}


def on_a_network(data: Path, rows: int, home: Path) -> dict[str, list[str]]:
    texts = [f"--{side}={path}" for side, path in captions(data, rows, home).items()]
    network = [f"--policy={MODEL}", f"--prefix={PREFIX}"]
    return {
        "": ["log", *texts, *network, f"--out={home}/log"],
        "learn --family neural": ["learn", f"{home}/log", "--family=neural", f"--out={home}/model"],
    }


def on_a_table(data: Path, rows: int, home: Path) -> dict[str, list[str]]:
    export, log = str(ratings_export(data, rows, home)), str(home / "imported")
    return {
        "import": ["import", export, *COLUMNS, f"--out={log}"],
        "inspect": ["inspect", log],
        "evaluate, a column": ["evaluate", log, "--target-propensity=q"],
    }
