"""The demo as an experiment: t5-small, adapted to software strings."""

from collections.abc import Mapping
from typing import Any

from cfl.experiments.design import Design, Run, Split, Start
from cfl.logging.corpus import Corpus

TITLE = "t5-small, English to French, adapted to software strings"
MODEL = "google-t5/t5-small"
DECODING = {"prefix": "translate English to French: ", "candidates": 16, "engine": "int8"}
FEATURED = "DC, with a quarter corrected"


def demo_design(corpora: Mapping[str, Corpus]) -> Design:
    splits = {name: Split(corpus, len(corpus.read()[0]), True) for name, corpus in corpora.items()}

    def run(kind: str, label: str, feedback: Mapping[str, Any], **options: Any) -> Run:
        ratings = None if kind == "oracle" else splits["train"].rows
        options = {"family": "gibbs", **options}
        return Run(kind, MODEL, label, (0,), options, feedback, ratings, False, False)

    logged: dict[str, Any] = {"mode": "deterministic"}
    runs = [
        run("offline", "DPM", logged, estimator="dpm"),
        run("offline", "DC", logged, estimator="dc"),
        run("offline", FEATURED, logged | {"corrected": 0.25}, estimator="dc"),
        run("offline", "DR (stochastic log)", {"mode": "stochastic"}, estimator="dr"),
        # With nothing held out, every rating goes to learning, as in the offline learners' refit.
        run("online", "online EL", {}, objective="el", held_out=0),
        run("oracle", "oracle (references)", {}),
    ]
    return Design(TITLE, splits, {MODEL: Start(MODEL, None, {}, DECODING)}, runs, FEATURED)
