"""Each job beside its peer, in one run. Needs the `bench` extra, and an otherwise idle machine."""

import os
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from common import parser, scratch, show
from inputs import captions
from jobs import BEAM, MODEL, PREFIX
from measuring import Run, run, synthetic_log
from reranking import files

import cfl
from cfl.policies.backends.huggingface.ctranslate import PRECISIONS
from cfl.storage.text_files import as_lines

job = partial(run, Path(__file__).with_name("jobs.py"))
Row = list[str]


def row(name: str, peer: str, ours: Run, theirs: Run, note: str = "") -> Row:
    """A job that reports its own time is measured without its start-up."""
    a, b = (r.report["seconds"] if r.report else r.seconds for r in (ours, theirs))
    return [
        name,
        peer,
        f"{a:.2f}",
        f"{b:.2f}",
        f"{b / a:.2f}",
        f"{ours.megabytes:.0f}",
        f"{theirs.megabytes:.0f}",
        note,
    ]


def logging(chosen: Namespace, home: Path) -> Iterator[Row]:
    def log(size: int, engine: str) -> tuple[Run, Path]:
        options = captions(chosen.data, size, home) | {
            "out": home / f"{engine}{size}",
            "engine": engine,
        }
        options |= {"policy": MODEL, "prefix": PREFIX, "candidates": BEAM, "device": chosen.device}
        return run("-m", "cfl", "log", *(f"--{k}={v}" for k, v in options.items())), options["out"]

    text = captions(chosen.data, chosen.sentences, home)
    theirs = job("generate", text["source"], home / "generated", chosen.device)
    for engine, precision in PRECISIONS.items():
        os.environ["CFL_CACHE"] = str(cache := home / f"cache-{engine}")
        # The first run converts the model.
        log(1, engine)
        ours, written = log(chosen.sentences, engine)
        (home / "logged").write_bytes(as_lines(pd.read_parquet(written)["y"]))
        both = cfl.CompareSettings(policies=[home / "generated", home / "logged"], **text)
        bleu, name = cfl.compare(both).systems[1].bleu, f"log, {precision}"
        yield row(name, "generate", ours, theirs, f"BLEU {bleu.gain:+.2f}, p = {bleu.p_value:.2f}")
        for converted in cache.glob("ctranslate2/*/model.bin"):
            bare = job(
                "bare_ctranslate2", text["source"], converted.parent, precision, chosen.device
            )
            yield row(name, "bare CTranslate2", ours, bare)


def evaluating(chosen: Namespace, home: Path) -> Iterator[Row]:
    small = job("cfl_evaluate", synthetic_log(home / "small", chosen.rows // 10))
    large = synthetic_log(home / "large", chosen.rows)
    ours, theirs = job("cfl_evaluate", large), job("vw_evaluate", large)
    if abs(ours.report["snips"] - theirs.report["snips"]) > 1e-9:
        raise SystemExit(f"The estimates differ: {ours.report} and {theirs.report}")
    note = f"{ours.megabytes / small.megabytes:.2f} times the memory of a tenth of the rows"
    yield row("evaluate", "vw-estimators", ours, theirs, note)


def reranking(chosen: Namespace, home: Path) -> Iterator[Row]:
    """Whole jobs. The peer's rate is the best on development data, and that search is not timed."""
    import vowpal

    training, dev, test = (
        files(chosen.data, "multi30k", split) for split in ("train", "dev", "test")
    )
    log, model = home / "log", home / "model"
    options = [f"--{name}={path}" for name, path in training.items()]
    steps = [
        run("-m", "cfl", "log", *options, f"--out={log}"),
        run("-m", "cfl", "learn", log, f"--out={model}"),
    ]
    ours = Run(sum(one.seconds for one in steps), max(one.megabytes for one in steps), None)

    def gain(policy: Path, split: dict[str, str]) -> float:
        both = cfl.CompareSettings(policies=[log, policy], trials=1, **split)
        return cfl.compare(both).systems[1].bleu.gain

    def peers_gain(features: str, saved: Path, split: dict[str, str]) -> float:
        known = training["source"], training["nbest"]
        given = vowpal.lists(features, split["source"], split["nbest"], known)
        return gain(vowpal.translate(saved, given), split)

    for features, description in vowpal.FEATURES.items():
        saved = {rate: home / f"{features}-{rate}" for rate in vowpal.RATES}
        runs = {
            path: run(vowpal.__file__, features, rate, *training.values(), path)
            for rate, path in saved.items()
        }
        best = max(runs, key=partial(peers_gain, features, split=dev))
        note = f"BLEU {gain(model, test):+.2f}, against {peers_gain(features, best, test):+.2f}"
        yield row("log and learn", f"Vowpal Wabbit, on {description}", ours, runs[best], note)


def neural(chosen: Namespace, home: Path) -> Iterator[Row]:
    log = home / "log"
    cfl.log(
        cfl.LogSettings(policy=MODEL, prefix=PREFIX, **captions(chosen.data, 80, home), out=log)
    )
    for name in ("dc", "bandit"):
        ours, theirs = (job(f"{side}_{name}", log, chosen.device) for side in ("cfl", "plain"))
        yield row(f"neural {name} step", "plain transformers", ours, theirs)


def helping(chosen: Namespace, home: Path) -> Iterator[Row]:
    commands = (("-m", "cfl", "--help"), ("-c", "import torch"))
    best = [min((run(*words) for _ in range(5)), key=lambda r: r.seconds) for words in commands]
    yield row("cfl --help", "import torch", *best)


if __name__ == "__main__":
    parts = {
        "log": logging,
        "evaluate": evaluating,
        "gibbs": reranking,
        "neural": neural,
        "help": helping,
    }
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    arguments.add_argument("--sentences", type=int, default=1000)
    arguments.add_argument("--rows", type=int, default=10_000_000)
    given, table = arguments.parse_args(), []
    for part in given.only:
        with scratch() as folder:
            table += parts[part](given, folder)
    show(table, ["job", "peer", "cfl, s", "peer, s", "times as fast", "cfl, MB", "peer, MB", ""])
