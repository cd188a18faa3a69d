"""Test sets as full matrices, in which every engine's output for every source is rated."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cfl.rewards.simulated import SentenceMetric

FLOOR = -25


@dataclass(frozen=True)
class TestSet:
    """S sources and E engines."""

    name: str
    engines: list[str]
    sources: np.ndarray
    documents: np.ndarray
    outputs: np.ndarray
    rewards: np.ndarray
    """[S, E], as is each of the `estimates` of quality."""
    estimates: dict[str, np.ndarray]
    spans: np.ndarray | None
    """The marked errors as JSON, where the set has them."""

    def with_engines(self, chosen: np.ndarray) -> "TestSet":
        return replace(
            self,
            engines=[self.engines[k] for k in chosen],
            outputs=self.outputs[:, chosen],
            rewards=self.rewards[:, chosen],
            estimates={name: values[:, chosen] for name, values in self.estimates.items()},
            spans=None if self.spans is None else self.spans[:, chosen],
        )


def mqm_sets(data: Path) -> list[TestSet]:
    return [
        _matrix(f"{pair} {name}", rows)
        for pair in ("en-de", "zh-en")
        for name, rows in pd.read_parquet(data / f"mqm-{pair}/mqm-{pair}.parquet")
        .query("not is_human")
        .groupby("testset")
    ]


def chrf_sets(data: Path, corpus: str) -> list[TestSet]:
    """Rated by chrF. Of the terminology task's runs, those that were given no terms."""
    rows, chrf = pd.read_parquet(data / corpus / f"{corpus}.parquet"), SentenceMetric("chrf")
    rows = rows[~rows["system"].str.endswith(".proper")].fillna({"output": ""})
    # On MQM's scale, so that one function lays out both.
    scores = np.array(list(map(chrf, rows["output"], rows["correction"])))
    rows = rows.assign(segment=rows["order"], mqm=FLOOR * (1 - scores), spans=None)
    return [_matrix(f"{corpus} {pair}", own) for pair, own in rows.groupby("pair")]


def _matrix(name: str, rows: pd.DataFrame) -> TestSet:
    rows = rows.dropna(subset="mqm")
    engines = sorted(rows["system"].unique())
    rows = rows[rows.groupby("segment")["system"].transform("size") == len(engines)]
    rows = rows.sort_values(["segment", "system"])

    def matrix(column: str) -> np.ndarray:
        return rows[column].to_numpy().reshape(-1, len(engines))

    documents = matrix("doc")[:, 0]
    if rows["doc"].nunique() < 20:
        documents = np.arange(len(documents)) // 10
    return TestSet(
        name,
        engines,
        matrix("source")[:, 0],
        documents,
        matrix("output"),
        1 - matrix("mqm").clip(FLOOR, 0) / FLOOR,
        {column: matrix(column) for column in rows.filter(like="qe_").dropna(axis=1)},
        matrix("spans") if rows["spans"].notna().all() else None,
    )
