"""The demo as an experiment: t5-small, adapted to software strings."""

from collections.abc import Mapping
from typing import Any

from cfl.experiments.design import DataSplit, Design, PolicyDesign, Run
from cfl.logging.corpus import Corpus

TITLE = "t5-small, English to French, adapted to software strings"
MODEL = "google-t5/t5-small"
DECODING = {"prefix": "translate English to French: ", "candidates": 16, "engine": "int8"}
FEATURED = "DC, with a quarter corrected"


def demo_design(corpora: Mapping[str, Corpus]) -> Design:
    """Lay out the demo's six learners on its `train` and `test` corpora."""
    splits = {name: DataSplit(corpus, len(corpus.read()[0])) for name, corpus in corpora.items()}

    def run(kind: str, label: str, feedback: Mapping[str, Any], **options: Any) -> Run:
        return Run(
            kind=kind,
            policy=MODEL,
            learner=label,
            options={"family": "gibbs", **options},
            feedback=feedback,
            ratings=None if kind == "oracle" else splits["train"].rows,
        )

    deterministic: dict[str, Any] = {"mode": "deterministic"}
    runs = [
        run("offline", "DPM", deterministic, estimator="dpm"),
        run("offline", "DC", deterministic, estimator="dc"),
        run("offline", FEATURED, deterministic | {"corrected": 0.25}, estimator="dc"),
        run("offline", "DR (stochastic log)", {"mode": "stochastic"}, estimator="dr"),
        # With nothing held out, every rating goes to learning, as in the offline learners' refit.
        run("online", "online EL", {}, objective="el", held_out=0),
        run("oracle", "oracle (references)", {}),
    ]
    policy = PolicyDesign(MODEL, DECODING, seed_corpus=None, seed_options={})
    return Design(TITLE, splits, {MODEL: policy}, runs, FEATURED)
