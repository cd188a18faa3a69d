"""Vowpal Wabbit as a reranker, on the Gibbs policy's own features."""

from pathlib import Path
from typing import Any

import numpy as np
from measuring import Run, run

import cfl
from cfl.features.space import Features, FeatureSpace
from cfl.features.tokens import TOKEN
from cfl.logging.corpus import Corpus
from cfl.logging.store import Log

RATES = (0.005, 0.05, 0.5)


def actions(space: FeatureSpace, inputs: list[cfl.Input]) -> list[list[str]]:
    """Dense features and word n-grams up to 2, as one line for each candidate."""
    lists, written = Features(inputs), [[] for _ in inputs]
    for row, dense, text in zip(lists.row, space.dense(lists), lists.texts, strict=True):
        words = [word.replace(":", "COLON").replace("|", "BAR") for word in TOKEN.findall(text)]
        ngrams = [*words, *map("_".join, zip(["^", *words], [*words, "$"], strict=True))]
        numbers = " ".join(f"{index}:{value:.3f}" for index, value in enumerate(dense))
        written[row].append(f"|d {numbers} |w {' '.join(ngrams)}")
    return written


def bleu(space: FeatureSpace, model: Path, files: dict[str, Any]) -> float:
    from vowpalwabbit import Workspace

    inputs, _ = Corpus(**files).read()
    learner = Workspace(arg_list=["--quiet", "-t", "-i", str(model)])
    chosen = [np.argmin(learner.predict(listed)) for listed in actions(space, inputs)]
    outputs = model.with_suffix(".txt")
    texts = (item.candidates[k].text + "\n" for item, k in zip(inputs, chosen, strict=True))
    outputs.write_text("".join(texts), encoding="utf-8")
    return cfl.compare(cfl.CompareSettings(policies=outputs, **files)).systems[0].bleu.value


def vowpal_wabbit(
    log: Path, dev: dict[str, Any], test: dict[str, Any], home: Path
) -> tuple[Run, float]:
    """One pass on a deterministic log, at the rate that is best on `dev`, and its test BLEU."""
    blocks = list(Log(log).rated_rows())
    space, examples = FeatureSpace.fit(Features(blocks[0].inputs)), home / "examples.vw"
    with examples.open("w", encoding="utf-8") as stream:
        for rows in blocks:
            for listed, reward in zip(actions(space, rows.inputs), rows.rewards, strict=True):
                stream.write(f"0:{-reward:.4f}:1 " + "\n".join(listed) + "\n\n")
    jobs = Path(__file__).with_name("jobs.py")
    runs = {
        home / f"vw{i}": run(jobs, "vw_pass", examples, rate, home / f"vw{i}")
        for i, rate in enumerate(RATES)
    }
    best = max(runs, key=lambda model: bleu(space, model, dev))
    return runs[best], bleu(space, best, test)
