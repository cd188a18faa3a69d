"""`cfl demo`: the whole pipeline on real text."""

import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from cfl.pipelines.bandit import bandit
from cfl.pipelines.compare import CompareResult, compare
from cfl.pipelines.demo_data import Pairs, software_strings
from cfl.pipelines.fit_dm import fit_dm
from cfl.pipelines.learn import learn
from cfl.pipelines.log import log
from cfl.pipelines.options import Settings, flag_of
from cfl.pipelines.settings import (
    BanditSettings,
    CompareSettings,
    DemoSettings,
    FitDmSettings,
    LearnSettings,
    LogSettings,
    TrainSettings,
)
from cfl.pipelines.train import train
from cfl.rewards.simulated import SentenceMetric
from cfl.support.errors import CflError
from cfl.support.outputs import claim_output
from cfl.support.progress import tracked
from cfl.support.stored import JOB_FILE

MODEL = "google-t5/t5-small"
PREFIX = "translate English to French: "
CANDIDATES = 16
LEARNERS = {"DPM": "dpm", "DPM+R": "dpm-r", "DC": "dc", "ĉDC": "cdc"}
ONLINE_LEARNERS = {"online EL": "el", "online PR": "pr-cont"}
EXAMPLES_THAT_GAINED, EXAMPLES_THAT_LOST = 4, 1

Step = tuple[Callable[[Any], Any], Settings]


@dataclass(frozen=True)
class Example:
    source: str
    before: str
    after: str
    reference: str


@dataclass(frozen=True)
class DemoResult:
    ratings: int
    comparison: CompareResult
    examples: list[Example]
    commands: list[str]
    out: str | None


def demo(settings: DemoSettings) -> DemoResult:
    """Log, learn and compare on JupyterLab's strings, with no input from the user."""
    training, test = software_strings()
    if settings.rows is not None:
        training, test = training[: settings.rows], test[: settings.rows // 2]
    with (
        tempfile.TemporaryDirectory() as scratch,
        claim_output(settings.out or scratch, settings.as_json()) as folder,
    ):
        if not folder.is_local:
            raise CflError("The demo's --out must be a local folder.")
        home = Path(folder.path)
        _write(home / "train", training)
        _write(home / "test", test)
        steps, labels, final = _steps(home, len(training), settings.device)
        for function, step in tracked(steps, "demo", len(steps), "step"):
            out = Path(step.out)  # type: ignore[attr-defined]
            if not out.exists() or (out / JOB_FILE).exists():
                function(step)
        comparison = compare(final)
    named = [replace(s, policy=label) for s, label in zip(comparison.systems, labels, strict=True)]
    before, after = (named[labels.index(label)].outputs for label in (labels[0], "DC"))
    return DemoResult(
        len(training),
        replace(comparison, systems=named),
        _examples(test, before, after),
        [_command(function, step, home) for function, step in [*steps, (compare, final)]],
        None if settings.out is None else str(folder),
    )


def _write(stem: Path, pairs: Pairs) -> None:
    for side, suffix in enumerate((".en", ".fr")):
        text = "".join(pair[side] + "\n" for pair in pairs)
        stem.with_suffix(suffix).write_text(text, encoding="utf-8")


def _steps(home: Path, ratings: int, device: str) -> tuple[list[Step], list[str], CompareSettings]:
    logged, dm = home / "log", home / "dm"
    data: dict[str, Any] = {
        "source": home / "train.en",
        "reference": home / "train.fr",
        "device": device,
    }
    steps: list[Step] = [
        (log, LogSettings(policy=MODEL, prefix=PREFIX, candidates=CANDIDATES, out=logged, **data)),
        (fit_dm, FitDmSettings(logs=logged, out=dm)),
    ]
    policies = {"logging policy": logged}
    for label, name in LEARNERS.items():
        out = policies[label] = home / name
        steps.append(
            (
                learn,
                LearnSettings(
                    logs=logged, estimator=name, dm=dm, cache=home / "cache", out=out, device=device
                ),
            )
        )
    for label, objective in ONLINE_LEARNERS.items():
        out = policies[label] = home / objective
        # With nothing held out, every rating goes to learning, as in the offline learners' refit.
        online = BanditSettings(
            policy=logged, objective=objective, budget=ratings, held_out=0, out=out, **data
        )
        steps.append((bandit, online))
    oracle = policies["oracle (references)"] = home / "oracle"
    steps.append((train, TrainSettings(policy=logged, out=oracle, **data)))
    final = CompareSettings(
        policies=list(policies.values()),
        source=home / "test.en",
        reference=home / "test.fr",
        device=device,
    )
    return steps, list(policies), final


def _command(function: Callable[[Any], Any], settings: Settings, home: Path) -> str:
    """The command line that these settings stand for, to be run in the demo's folder."""
    positional, words = [], []
    for item in fields(settings):
        details, value = item.metadata["option"], getattr(settings, item.name)
        for one in () if value == item.default else value if details.many else [value]:
            text = str(one.relative_to(home) if isinstance(one, Path) else one)
            if details.positional:
                positional.append(text)
            else:
                words += [flag_of(item.name, details), text]
    return shlex.join(["cfl", function.__name__.replace("_", "-"), *positional, *words])


def _examples(test: Pairs, before: list[str], after: list[str]) -> list[Example]:
    """The outputs that gained most, and the one that lost most."""
    chrf = SentenceMetric("chrf")
    changed = [
        Example(source, old, new, reference)
        for (source, reference), old, new in zip(test, before, after, strict=True)
        if old != new and 3 <= len(source.split()) <= 10
    ]
    changed.sort(key=lambda e: chrf(e.before, e.reference) - chrf(e.after, e.reference))
    return changed[:EXAMPLES_THAT_GAINED] + changed[EXAMPLES_THAT_GAINED:][-EXAMPLES_THAT_LOST:]
