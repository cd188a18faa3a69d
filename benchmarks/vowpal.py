"""Vowpal Wabbit's whole job as a reranker, from text files to a saved model.

As a script: FEATURES RATE SOURCE REFERENCE NBEST MODEL. It imports only what its features need.
"""

import gzip
import re
import sys
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path

from sacrebleu.metrics import BLEU
from vowpalwabbit import Workspace

RATES = (0.005, 0.05, 0.5)
FEATURES = {"plain": "the decoder's score and words", "rich": "cfl's dense features and words"}
TOKEN = re.compile(r"\w+|[^\w\s]")
Listed = list[tuple[str, list[float]]]
"""Each candidate's text, and its dense features."""


def plain_lists(nbest: str) -> Iterator[Listed]:
    with gzip.open(nbest, "rt", encoding="utf-8") as stream:
        for _, rows in groupby((line.split(" ||| ") for line in stream), lambda row: row[0]):
            listed = [(text, float(score)) for _, text, _, score in rows]
            yield [(text, [score - listed[0][1], not k]) for k, (text, score) in enumerate(listed)]


def rich_lists(source: str, nbest: str, scaled_on: tuple[str, str]) -> Iterator[Listed]:
    from cfl.features.space import Features, FeatureSpace
    from cfl.logging.corpus import Corpus

    head = [item for item, _ in islice(Corpus(scaled_on[0], nbest=scaled_on[1]), 512)]
    inputs, _ = Corpus(source, nbest=nbest).read()
    lists = Features(inputs)
    rows = zip(lists.texts, FeatureSpace.fit(Features(head)).dense(lists).tolist(), strict=True)
    return (list(islice(rows, size)) for size in lists.sizes)


def lists(features: str, source: str, nbest: str, training: tuple[str, str]) -> Iterator[Listed]:
    return plain_lists(nbest) if features == "plain" else rich_lists(source, nbest, training)


def actions(listed: Listed) -> list[str]:
    """Dense features and word n-grams up to 2, as one line for each candidate."""
    written = []
    for text, dense in listed:
        words = [word.replace(":", "COLON").replace("|", "BAR") for word in TOKEN.findall(text)]
        ngrams = [*words, *map("_".join, zip(["^", *words], [*words, "$"], strict=True))]
        numbers = " ".join(f"{index}:{value:.3f}" for index, value in enumerate(dense))
        written.append(f"|d {numbers} |w {' '.join(ngrams)}")
    return written


def learn(features: str, rate: str, source: str, reference: str, nbest: str, model: str) -> None:
    """One pass over the ratings that `cfl log` simulates: sentence BLEU of each first candidate."""
    metric, examples = BLEU(smooth_method="add-k", effective_order=True), f"{model}.vw"
    references = Path(reference).read_text(encoding="utf-8").split("\n")[:-1]
    with Path(examples).open("w", encoding="utf-8") as stream:
        given = lists(features, source, nbest, (source, nbest))
        for listed, truth in zip(given, references, strict=True):
            reward = metric.sentence_score(listed[0][0], [truth]).score / 100
            stream.write(f"0:{-reward:.4f}:1 " + "\n".join(actions(listed)) + "\n\n")
    options = ["--cb_adf", "--quiet", "-b", "20", "-l", rate, "-d", examples, "-f", model]
    Workspace(arg_list=options).finish()


def translate(model: Path, given: Iterator[Listed]) -> Path:
    learner = Workspace(arg_list=["--quiet", "-t", "-i", str(model)])
    with (outputs := model.with_name(f"{model.name}.txt")).open("w", encoding="utf-8") as stream:
        for listed in given:
            costs = learner.predict(actions(listed))
            print(listed[costs.index(min(costs))][0], file=stream)
    return outputs


if __name__ == "__main__":
    learn(*sys.argv[1:])
