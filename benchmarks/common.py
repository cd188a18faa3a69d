"""What the benchmarks share: their arguments, a scratch folder and a stopwatch."""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tabulate import tabulate

import cfl

T = TypeVar("T")


def parser(description: str | None) -> argparse.ArgumentParser:
    warnings.simplefilter("ignore", cfl.CflWarning)
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the data folder; see docs/results.md")
    return arguments


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def timed(work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def show(rows: list[list[Any]], headers: list[str]) -> None:
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n", flush=True)
