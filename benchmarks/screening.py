"""How many real corrections the screen loses, and how much junk it lets through."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
from common import parser, show

from cfl.feedback.base import ImplausibleFeedback
from cfl.feedback.corrections import SPAM, Corrections
from cfl.logging.store import Log

ROWS = 2000
OTHER_SETS = ("maia", "mtpedocs", "sap-term-postedits", "wmt-ape-it", "wmt24-chat")
HEADERS = ["left out", "real", "spam", "the source", "a third language", "another row's"]


def share_left_out(rows: list[tuple[str, str]], corrections: list[str], counted: range) -> str:
    """Screen the corrections of some (source, output) rows, and report on the counted ones."""
    kind = Corrections()
    kind.calibrate(rows, zip(rows, corrections, strict=True))

    def is_left_out(row: int) -> bool:
        try:
            kind.feedback_items(rows[row], corrections[row])
        except ImplausibleFeedback:
            return True
        return False

    return f"{np.mean([is_left_out(row) for row in counted]):.1%}"


def measure(name: str, frame: pd.DataFrame, foreign: list[str]) -> list[str]:
    """Return a line of the table. Each kind of junk in turn replaces every fifth correction."""
    sources, real = frame["source"].tolist(), frame["correction"].tolist()
    rows = list(zip(sources, frame["output"], strict=True))
    random = Random(0)
    spam, shuffled = random.choices(SPAM, k=len(rows)), random.sample(real, len(real))
    line = [name, share_left_out(rows, real, range(len(rows)))]
    junk_rows = range(0, len(rows), 5)
    for junk in (spam, sources, foreign, shuffled):
        mixed = [junk[row] if row in junk_rows else text for row, text in enumerate(real)]
        line.append(share_left_out(rows, mixed, junk_rows))
    return line


def post_edits(data: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the first rows of each pair of MLQE-PE, and of one engine of each other set."""
    frame = pd.read_parquet(data / "mlqe-pe-postedits/mlqe-pe-postedits.parquet")
    for pair, rows in frame.rename(columns={"post_edit": "correction"}).groupby("pair"):
        yield f"mlqe-pe, {pair}", rows[:ROWS]
    for name in OTHER_SETS:
        frame = pd.read_parquet(data / name / f"{name}.parquet")
        frame = frame.dropna(subset=["output", "correction"])
        (pair, _), rows = next(iter(frame.groupby(["pair", "system"])))
        yield f"{name}, {pair}", rows[:ROWS]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--demo", type=Path, help="a folder from cfl demo --out")
    options = arguments.parse_args()
    french = (options.data / "news/train.fr").read_text().splitlines()
    german = (options.data / "multi30k/train.de").read_text().splitlines()
    lines = [
        measure(name, frame, german if name.endswith("fr") else french)
        for name, frame in post_edits(options.data)
    ]
    if options.demo:
        tables = Log(options.demo / "log").tables(["x", "y"])
        frame = pd.concat(table.to_pandas() for table in tables)
        frame = frame.rename(columns={"x": "source", "y": "output"})
        frame["correction"] = (options.demo / "train.fr").read_text().splitlines()
        cut = [text[: len(output)] for text, output in zip(german, frame["output"], strict=False)]
        lines.append(measure("the demo's references", frame, cut))
    show(lines, HEADERS)
