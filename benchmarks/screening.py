"""How many real corrections the screen loses, and how much junk it lets through."""

from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
from common import parser, show

from cfl.feedback.base import ImplausibleFeedback
from cfl.feedback.corrections import SPAM, Corrections
from cfl.logging.store import Log


def lost(rows: list[tuple[str, str]], given: list[str], counted: range) -> str:
    (kind := Corrections()).study(rows, zip(rows, given, strict=True))

    def is_lost(row: int) -> bool:
        try:
            return not kind.feedback_items(rows[row], given[row])
        except ImplausibleFeedback:
            return True

    return f"{np.mean(list(map(is_lost, counted))):.1%}"


def measure(name: str, frame: pd.DataFrame, foreign: list[str]) -> list[str]:
    """The frame has the source, the output and the correction. Junk replaces every fifth."""
    sources, outputs, real = (frame[column].tolist() for column in frame)
    rows, draw = list(zip(sources, outputs, strict=True)), Random(0)
    junk = [draw.choices(SPAM, k=len(rows)), sources, foreign, draw.sample(real, len(real))]
    spoiled = range(0, len(rows), 5)
    mixed = [[bad[k] if k in spoiled else text for k, text in enumerate(real)] for bad in junk]
    return [name, lost(rows, real, range(len(rows))), *(lost(rows, m, spoiled) for m in mixed)]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--demo", type=Path, help="a folder from cfl demo --out")
    given = arguments.parse_args()
    edits = pd.read_parquet(given.data / "mlqe-pe-postedits/mlqe-pe-postedits.parquet")
    french = (given.data / "news/train.fr").read_text().splitlines()
    found = [
        measure(f"post-edits, {pair}", rows[["source", "output", "post_edit"]][:2000], french)
        for pair, rows in edits.groupby("pair")
    ]
    if given.demo:
        frame = pd.concat(table.to_pandas() for table in Log(given.demo / "log").tables(["x", "y"]))
        frame["reference"] = (given.demo / "train.fr").read_text().splitlines()
        german = (given.data / "multi30k/train.de").read_text().splitlines()
        cut = [text[: len(y)] for text, y in zip(german, frame["y"], strict=False)]
        found.append(measure("the demo's references", frame, cut))
    show(found, ["left out", "real", "spam", "the source", "a third language", "another row's"])
