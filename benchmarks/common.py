"""What the benchmarks share: their arguments, a scratch folder and a stopwatch."""

import argparse
import gc
import json
import multiprocessing
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tabulate import tabulate

import cfl

T = TypeVar("T")


def parser(description: str | None) -> argparse.ArgumentParser:
    warnings.simplefilter("ignore", cfl.CflWarning)
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the data folder; see benchmarks/README.md")
    return arguments


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def run_all(
    work: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], keep: Path | None
) -> list[Any]:
    """`work(*task)` for each, on all the cores. With a file to `keep` them in, a rerun goes on."""
    keys = [json.dumps([work.__name__, *task]) for task in tasks]
    lines = keep.read_text().splitlines() if keep and keep.exists() else []
    done = dict(map(json.loads, lines))
    waiting = [(work, key, task) for key, task in zip(keys, tasks, strict=True) if key not in done]
    os.environ["OMP_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(initializer=_start_worker) as pool:
        for key, result in pool.imap_unordered(_keyed, waiting):
            done[key] = result
            if keep:
                with keep.open("a") as file:
                    print(json.dumps([key, result]), file=file)
    return [done[key] for key in keys]


def _start_worker() -> None:
    warnings.simplefilter("ignore", cfl.CflWarning)
    # As in the command line: the collector would scan millions of small objects again and again.
    gc.set_threshold(100_000)


def _keyed(job: tuple[Callable[..., Any], str, tuple[Any, ...]]) -> tuple[str, Any]:
    work, key, task = job
    return key, work(*task)


def timed(work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def show(rows: list[list[Any]], headers: list[str]) -> None:
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n", flush=True)
