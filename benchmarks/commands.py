"""Whole commands with default settings, beside an earlier version's. Needs an idle machine."""

import os
from pathlib import Path

from common import parser, scratch, show
from inputs import on_a_network, on_a_table, on_lists
from measuring import Run, run, run_all
from reranking import files

import cfl

CONVERSION = """
import sys
from pyarrow import csv, parquet
parquet.write_table(csv.read_csv(sys.argv[1]), sys.argv[2], compression="zstd")
"""


def measured(data: Path, part: str, rows: int, source: Path) -> tuple[dict[str, Run], str]:
    """The runs of the version in `source`, and a remark on them."""
    os.environ["PYTHONPATH"] = str(source)
    with scratch() as home:
        if part == "table":
            runs = run_all(on_a_table(data, rows, home))
            limit = run("-c", CONVERSION, home / "in.csv", home / "plain.parquet").seconds
            megabytes = (home / "in.csv").stat().st_size / 1e6
            return runs, f"pyarrow alone converts the {megabytes:.0f} MB in {limit:.1f} s"
        if part == "network":
            runs = run_all(on_a_network(data, rows, home))
            steps = (home / "model/metrics.jsonl").read_text().count('"objective"')
            return runs, f"it took {steps} steps"
        commands, models = on_lists(data, rows, home), [home / "log", home / "model"]
        runs, plain = run_all(commands), home / "plain"
        same_lists = [
            w for w in commands["log, from lists"] if not w.startswith(("--mode", "--out"))
        ]
        run("-m", "cfl", *same_lists, f"--out={plain}")
        runs["learn, deterministic"] = run("-m", "cfl", "learn", plain, f"--out={plain}-model")
        both = cfl.CompareSettings(policies=models, trials=1, **files(data, "multi30k", "test"))
        return runs, f"the model gains {cfl.compare(both).systems[1].bleu.gain:+.2f} BLEU"


if __name__ == "__main__":
    sizes = {"table": 2_000_000, "few-lists": 6000, "lists": 60_000, "network": 640}
    arguments = parser(__doc__)
    arguments.add_argument("earlier", type=Path, help="the src folder of the earlier version")
    arguments.add_argument("--only", nargs="+", choices=sizes, default=sizes)
    given = arguments.parse_args()
    for part in given.only:
        (ours, now), (theirs, then) = (
            measured(given.data, part, sizes[part], source)
            for source in (Path(cfl.__file__).parent.parent, given.earlier)
        )
        table = [
            [name, f"{a.seconds:.1f}", f"{b.seconds:.1f}", f"{b.seconds / a.seconds:.1f}"]
            + [f"{one.megabytes:.0f}" for one in (a, b)]
            for name, a, b in zip(ours, ours.values(), theirs.values(), strict=True)
        ]
        show(table, ["command", "s", "earlier, s", "times as fast", "MB", "earlier, MB"])
        print(f"Now: {now}. Earlier: {then}.", flush=True)
