"""Whole commands on a Dask cluster of one worker and of two, with one thread each."""

import logging
import os
from itertools import islice
from pathlib import Path

import dask
from common import parser, scratch, show
from distributed import LocalCluster
from inputs import lists
from jobs import MODEL, PREFIX
from measuring import run, run_all

from cfl.runtime.workers import KEEP_FREED_MEMORY
from cfl.storage.text_files import as_lines, iter_lines


def commands(data: Path, rows: int, sentences: int, home: Path) -> dict[str, list[str]]:
    """Without their --out. What they need is made here, untimed."""
    log, fresh, model, dm = (str(home / name) for name in ("log", "fresh", "model", "dm"))
    old, new = lists(data, rows // 10, home / "old"), lists(data, rows, home / "new", rows)
    for name, count in (("source", sentences), ("one", 1)):
        (home / name).write_bytes(as_lines(islice(iter_lines(data / "multi30k/train.en"), count)))
    t5 = ["log", f"--policy={MODEL}", f"--prefix={PREFIX}", "--alpha=1"]
    preparing = (
        [*t5, f"--source={home}/one", f"--out={home}/converted"],
        ["log", *old, "--mode=stochastic", f"--out={log}"],
        ["log", *new, "--mode=stochastic", f"--out={fresh}"],
        ["fit-dm", log, f"--out={dm}"],
        ["learn", log, f"--dm={dm}", f"--out={model}"],
    )
    for words in preparing:
        run("-m", "cfl", *words)
    return {
        "log, t5-small": [*t5, f"--source={home}/source", f"--shard-rows={sentences // 10}"],
        "log, from lists": ["log", *new, "--mode=stochastic"],
        "evaluate --policy --dm": ["evaluate", fresh, f"--policy={model}", f"--dm={dm}"],
    }


def seconds(named: dict[str, list[str]], workers: int, home: Path) -> list[float]:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit=0, **local) as cluster:
        whole = {
            name: [*words, f"--scheduler={cluster.scheduler_address}"]
            + [f"--out={home}/{workers}-{number}"] * (words[0] == "log")
            for number, (name, words) in enumerate(named.items())
        }
        return [one.seconds for one in run_all(whole).values()]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--lists", type=int, default=60_000)
    arguments.add_argument("--sentences", type=int, default=1000)
    given = arguments.parse_args()
    dask.config.set(KEEP_FREED_MEMORY)
    with scratch() as folder:
        jobs = commands(given.data, given.lists, given.sentences, folder)
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
        one, two = (seconds(jobs, count, folder) for count in (1, 2))
    table = [
        [name, f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}"]
        for name, a, b in zip(jobs, one, two, strict=True)
    ]
    show(table, ["command", "one worker, s", "two workers, s", "times as fast"])
