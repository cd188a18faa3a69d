"""What --anchor saves on news and costs on captions, for t5-small, English to French."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import sacrebleu
from common import parser, scratch, show

import cfl
from cfl.experiments.demo_design import DECODING, MODEL
from cfl.storage.text_files import as_lines, iter_lines

T5 = DECODING | {"policy": MODEL, "candidates": 4}
ROWS, ANCHORED, SCORED = 2000, 500, 500
SPLITS = {"dev": ("multi30k/val", "news/dev"), "test": ("multi30k/test", "news/test")}


def head(file: Path, rows: int) -> list[str]:
    return list(islice(iter_lines(file), rows))


def learners(data: Path, home: Path) -> dict[str, Callable[..., Any]]:
    texts = {
        side: head(data / f"multi30k/train.{language}", ROWS)
        for side, language in (("source", "en"), ("reference", "fr"))
    }
    rated, corrected = home / "rated", home / "corrected"
    cfl.log(cfl.LogSettings(**T5, **texts, out=rated))
    cfl.log(
        cfl.LogSettings(policy=rated, nbest=rated, **texts, rated=0, corrected=1, out=corrected)
    )
    return {
        "a reranker, from ratings": lambda **more: cfl.learn(cfl.LearnSettings(logs=rated, **more)),
        "the network, from corrections": lambda **more: cfl.learn(
            cfl.LearnSettings(logs=corrected, family="neural", refit=False, **more)
        ),
        "the network, online": lambda **more: cfl.bandit(
            cfl.BanditSettings(policy=rated, family="neural", **texts, **more)
        ),
    }


def outputs(corpus: Path, file: Path, **policy: Any) -> list[str]:
    if not file.exists():
        sources = head(corpus.with_suffix(".en"), SCORED)
        lines = cfl.translate(cfl.TranslateSettings(**policy, source=sources))
        file.write_bytes(as_lines(lines))
    return head(file, SCORED)


def measure(data: Path, home: Path, split: str) -> None:
    corpora = [data / name for name in SPLITS[split]]

    def scored(name: str, **policy: Any) -> tuple[list[float], list[str]]:
        """BLEU on each corpus, and the outputs on news."""
        found = [outputs(c, home / f"{name}.{c.parent.name}.{split}", **policy) for c in corpora]
        truths = [head(corpus.with_suffix(".fr"), SCORED) for corpus in corpora]
        pairs = zip(found, truths, strict=True)
        return [sacrebleu.corpus_bleu(lines, [truth]).score for lines, truth in pairs], found[-1]

    ways, table = learners(data, home), []
    start, first = scored("start", **T5)
    for number, (name, learn) in enumerate(ways.items()):
        for anchor in (None, head(data / "news/train.en", ANCHORED)):
            label = f"{number}-{'anchored' if anchor else 'free'}"
            bleus, news = scored(label, policy=learn(anchor=anchor, out=home / label).out)
            gains = [f"{new - old:+.2f}" for new, old in zip(bleus, start, strict=True)]
            same = sum(map(str.__eq__, news, first)) / len(first)
            table.append([name, "yes" if anchor else "no", *gains, f"{same:.0%}"])
            print(*table[-1], flush=True)
    show(table, ["learner", "anchored", "on captions", "on news", "news outputs unchanged"])


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--split", choices=SPLITS, default="test")
    arguments.add_argument("--keep", type=Path, help="a folder to work in, and to resume from")
    given = arguments.parse_args()
    with scratch() as folder:
        measure(given.data, given.keep or folder, given.split)
