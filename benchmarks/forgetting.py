"""What the networks of an experiment on software strings lose on news, English to French."""

import json
from pathlib import Path

import pandas as pd
import sacrebleu
from common import parser, scratch, show

import cfl
from cfl.experiments.demo_design import DECODING, MODEL

# Each seed's model gets other sentences, so the mean over seeds rests on more of them.
SENTENCES, BEAMS = 500, 4


def bleu(data: Path, policy: str, seed: int) -> float:
    block = slice(seed * SENTENCES, (seed + 1) * SENTENCES)
    english, french = (
        (data / f"news/test.{s}").read_text().split("\n")[block] for s in ("en", "fr")
    )
    with scratch() as home:
        (home / "source").write_text("\n".join(english) + "\n")
        decoding = DECODING | {"candidates": BEAMS}
        lines = cfl.translate(
            cfl.TranslateSettings(policy=policy, source=home / "source", **decoding)
        )
    return sacrebleu.corpus_bleu(list(lines), [french]).score


def remembered(data: Path, run: Path, policy: str, seed: int) -> float:
    if not (file := run / "steps" / f"news-{Path(policy).name}-{seed}").exists():
        file.write_text(str(bleu(data, policy, seed)))
    return float(file.read_text())


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("run", type=Path, help="the --out of experiments/feedback.toml")
    given = arguments.parse_args()
    changes = []
    for one in json.loads((given.run / "results.json").read_text())["outcomes"]:
        if one["family"] == "neural":
            old, new = (
                remembered(given.data, given.run, p, one["seed"]) for p in (MODEL, one["model"])
            )
            changes.append((one["learner"], new - old))
    found = pd.DataFrame(changes).groupby(0, sort=False)[1].agg(["mean", "min"])
    rows = [[name, *(f"{v:+.2f}" for v in row)] for name, row in found.iterrows()]
    show(rows, ["change in BLEU on news", "mean", "worst seed"])
