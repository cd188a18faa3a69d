"""Large input files, made of Multi30k's captions repeated."""

from pathlib import Path

import numpy as np
import pandas as pd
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


def lists(data: Path, rows: int, home: Path) -> list[str]:
    """The stored 8-best lists with their sources and references, as options of `cfl log`."""
    inputs, references = Corpus(**files(data, "multi30k", "train")).read()
    texts = {
        name: (home / name).open("w", encoding="utf-8") for name in ("source", "reference", "nbest")
    }
    for line in range(rows):
        item = inputs[line % len(inputs)]
        print(item.text, file=texts["source"])
        print(references[line % len(inputs)], file=texts["reference"])
        for c in item.candidates:
            features = " ".join(f"{name}= {value}" for name, value in c.features.items())
            print(f"{line} ||| {c.text} ||| {features} ||| {c.score}", file=texts["nbest"])
    for stream in texts.values():
        stream.close()
    return [f"--{name}={home / name}" for name in texts]
