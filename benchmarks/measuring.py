"""Time and peak memory of a job in a process of its own, and synthetic data to run jobs on."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cfl.logging.manifest import Manifest
from cfl.logging.schema import with_all_columns
from cfl.logging.shards import shard_name, write_shard
from cfl.logging.update import SHARD_ROWS
from cfl.storage.folder import Folder
from cfl.storage.folds import BUCKETS

# A child's peak memory starts at its parent's, so a small process stands between.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    report: Any
    """The JSON on the last line of its output, if there is any."""


def run(*words: Any) -> Run:
    command = [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, words)]
    *printed, seconds, kilobytes = subprocess.check_output(command, text=True).splitlines()
    report = json.loads(printed[-1]) if printed and printed[-1].startswith("{") else None
    return Run(float(seconds), int(kilobytes) / 1024, report)


def synthetic_log(folder: Path, rows: int) -> Path:
    """A stochastic log whose column `target` holds another policy's probabilities."""
    random, kept, shards = np.random.default_rng(0), {"target": "number"}, []
    for start in range(0, rows, SHARD_ROWS):
        size = min(SHARD_ROWS, rows - start)
        propensity = random.uniform(0.1, 1, size)
        frame = pd.DataFrame({"id": np.arange(start, start + size)}).astype(str)
        frame = frame.assign(
            x=frame["id"],
            y="output",
            reward=random.random(size),
            propensity=propensity,
            log_propensity=np.log(propensity),
            bucket=random.integers(BUCKETS, size=size),
            target=np.minimum(propensity * random.uniform(0.5, 1.5, size), 1),
        )
        table = with_all_columns(pa.Table.from_pandas(frame), kept)
        shards.append(write_shard(Folder(folder), shard_name(len(shards)), table))
    Manifest("stochastic", "unknown", shards, kept=kept).write(Folder(folder))
    return folder


def run_all(commands: dict[str, list[str]]) -> dict[str, Run]:
    """Commands of cfl by their names. One without a name only prepares for the next."""
    runs = {name: run("-m", "cfl", *words) for name, words in commands.items()}
    return {name: one for name, one in runs.items() if name}
