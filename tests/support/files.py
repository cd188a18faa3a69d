"""Where the tests' own files are, and what a folder or a log holds."""

from pathlib import Path

import pandas as pd

TESTS = Path(__file__).parent.parent
STORED = TESTS / "stored"
ROLES = {"x": "source", "y": "output", "reward": "rating"}


def stored(columns=("x", "y", "reward", "propensity"), log="log"):
    frame = pd.read_parquet(log)[list(columns)].round(12).astype(object)
    return [tuple(row) for row in frame.where(frame.notna(), None).to_numpy()]


def files_of(folder):
    return {str(file): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}
