"""A chat model behind a server: how fast cfl logs it, and what a log of it teaches."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from common import parser, scratch, show, timed

import cfl

sys.path.append(str(Path(__file__).parent.parent / "tests"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = {
    "template": "Translate from French to English.\nFrench: {source}\nEnglish:",
    "max_length": 32,
}
LATENCY, AT_ONCE, REQUESTS = 0.2, 8, 2000
TRAINING_ROWS, MAX_WORDS = 2000, 8
# A server on a CPU is fast only while its batches are full.
BUSY = {"concurrency": 32}
LEARNERS = ("reranker", "network")


def rate(home: Path) -> None:
    from support.chat_server import ChatServer

    server, source = ChatServer(LATENCY), home / "numbers"
    source.write_text("".join(f"s{line} s1 s2 s3 s4 s5\n" for line in range(REQUESTS)))
    options = {
        "policy": server.address,
        "model": "mock",
        "concurrency": AT_ONCE,
        "mode": "stochastic",
    }
    seconds = timed(lambda: cfl.log(cfl.LogSettings(**options, source=source, out=home / "mock")))[
        1
    ]
    server.stop()
    ideal = REQUESTS * LATENCY / AT_ONCE
    show(
        [[REQUESTS, f"{seconds:.1f}", f"{ideal / seconds:.0%}"]],
        ["requests", "seconds", "of the ideal rate"],
    )


def short_sentences(data: Path, split: str, rows: int, home: Path) -> dict[str, Path]:
    sides = [(data / f"tatoeba/{split}.{one}").read_text().splitlines() for one in ("fr", "en")]
    pairs = [pair for pair in zip(*sides, strict=True) if len(pair[0].split()) <= MAX_WORDS]
    pairs = pairs[:: max(len(pairs) // rows, 1)][:rows]
    files = {side: home / f"{split}.{side}" for side in ("source", "reference")}
    for file, lines in zip(files.values(), zip(*pairs, strict=True), strict=True):
        file.write_text("\n".join(lines) + "\n")
    return files


def gains(data: Path, address: str, home: Path, learners: Iterable[str]) -> None:
    train, test = (short_sentences(data, split, TRAINING_ROWS, home) for split in ("train", "test"))
    served, log = {"policy": address, "model": MODEL, "temperature": 0.7}, home / "log"
    rated = {"mode": "stochastic", "metric": "chrf", **train}
    cfl.log(cfl.LogSettings(**served, **BUSY, **PROMPT, **rated, out=log))
    rows = []
    for name in learners:
        start, decoding, learning = log, BUSY, {}
        if name == "network":
            start, decoding = MODEL, {"candidates": 1, **PROMPT}
            learning = {"policy": MODEL, "family": "neural", "refit": False, **decoding}
        print(cfl.learn(cfl.LearnSettings(logs=log, **learning, out=home / name)), flush=True)
        both = cfl.CompareSettings(policies=[start, home / name], **test, **decoding)
        before, after = cfl.compare(both).systems
        for metric in ("bleu", "chrf"):
            old, new = getattr(before, metric), getattr(after, metric)
            rows.append(
                [name, metric, f"{old.value:.2f}", f"{new.gain:+.2f}", f"{new.p_value:.4f}"]
            )
    show(rows, ["learner", "metric", "before", "gain", "p"])


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument(
        "--server", help=f"the address of a server of {MODEL}; else only the rate"
    )
    arguments.add_argument("--keep", type=Path, help="a folder for the work, to go on from")
    arguments.add_argument("--only", nargs="+", choices=LEARNERS, default=LEARNERS)
    given = arguments.parse_args()
    with scratch() as temporary:
        folder = given.keep or temporary
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["CFL_CACHE"] = str(folder / "cache")
        if given.server:
            gains(given.data, given.server, folder, given.only)
        else:
            rate(temporary)
