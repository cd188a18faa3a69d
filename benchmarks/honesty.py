"""How often cfl, given no options, claims a gain that is not there, and finds one that is."""

import zlib
from pathlib import Path

import judged_worlds
import learned_worlds
import numpy as np
from common import parser, run_all, scratch, show
from engines import Setting, Traffic
from judged_worlds import UNDECIDED, all_mqm_sets, evaluated, thumbs
from reviews import measure_reviews
from scipy.stats import ttest_ind

import cfl

# A real gain takes fewer draws, since its rate need not be known as closely.
REAL_SHARE = 0.25
# A deployment is for the worse from this loss in the share of thumbs up.
NOTABLE_LOSS = 0.005


def _random(name: str, gain: float, draw: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(name.encode()), bool(gain), draw])


def judged(data: str, name: str, gain: float, draw: int) -> str:
    return judged_worlds.WORLDS[name][0](_random(name, gain, draw), gain, Path(data))


def learned(data: str, name: str, gain: float, draw: int) -> tuple[bool, bool]:
    """Whether the model was accepted, and whether it was called better."""
    found = learned_worlds.WORLDS[name][0](_random(name, gain, draw), gain, Path(data))
    if hasattr(found, "objective"):
        return found.why_unchanged is None, False
    return (bool(found.improved), found.verdict == "better") if found else (False, False)


def _by_world(
    work, data: Path, plans: dict[str, tuple], keep: Path | None
) -> dict[str, list[list]]:
    """For each world's (gain, draws): its outcomes without a gain, and with it."""
    tasks = []
    for name, (gain, draws) in plans.items():
        tasks += [(str(data), name, 0, draw) for draw in range(draws)]
        real = max(round(draws * REAL_SHARE), 20) if gain else 0
        tasks += [(str(data), name, gain, draw) for draw in range(real)]
    found: dict[str, list[list]] = {name: [[], []] for name in plans}
    for (_, name, gain, _), outcome in zip(tasks, run_all(work, tasks, keep), strict=True):
        found[name][bool(gain)].append(outcome)
    return found


def _rate(outcomes: list[bool], digits: int = 0) -> str:
    return f"{np.mean(outcomes):.{digits}%}" if outcomes else ""


def evaluate(data: Path, draws: int, keep: Path | None) -> None:
    plans = {
        name: (gain, draws // 5 if world is judged_worlds.serving_model else draws)
        for name, (world, gain) in judged_worlds.WORLDS.items()
    }
    rows = [
        [
            name,
            _rate([verdict != UNDECIDED for verdict in equal], 1),
            plans[name][0] or "",
            _rate([verdict == "better" for verdict in real]),
        ]
        for name, (equal, real) in _by_world(judged, data, plans, keep).items()
    ]
    show(rows, ["world", "false verdicts", "a real gain of", "is found in"])


def learn(data: Path, draws: int, keep: Path | None) -> None:
    worlds = learned_worlds.WORLDS
    plans = {name: (gain, round(draws * share)) for name, (_, gain, share) in worlds.items()}
    rows = [
        [
            name,
            len(equal),
            *(_rate([one[k] for one in some]) for some in (equal, real) for k in (0, 1)),
        ]
        for name, (equal, real) in _by_world(learned, data, plans, keep).items()
    ]
    show(rows, ["world", "runs", "no gain: improved", "better", "a gain: improved", "better"])


def two_engines(draw: int) -> tuple[bool, bool]:
    random = _random("two engines", 1, draw)
    is_alpha = random.random(1720) < 0.5
    engines = np.where(is_alpha, "alpha", "beta")
    rows = thumbs(random, np.where(is_alpha, 0.76, 0.7), 1720, system=engines, propensity=0.5)
    welch = ttest_ind(rows["reward"][is_alpha], rows["reward"][~is_alpha], equal_var=False)
    return evaluated(rows, systems=True).verdict == "better", bool(welch.pvalue < 0.05)


def twelve_engines(data: str, draw: int) -> tuple[int, bool]:
    """How many are ruled out, and whether the best is among them."""
    test = next(one for one in all_mqm_sets(Path(data)) if one.name == "en-de generalMT2023")
    traffic = Traffic.draw(
        test, np.arange(len(test.sources)), Setting(), _random("twelve", 1, draw)
    )
    with scratch() as home:
        settings = cfl.EvaluateSettings(logs=traffic.imported("choice", home / "log"), systems=True)
        out = {one.system for one in cfl.evaluate(settings).systems if one.verdict == "worse"}
    return len(out), test.engines[test.rewards.mean(0).argmax()] in out


def ranking(data: Path, draws: int, keep: Path | None) -> None:
    ours, welch = np.mean(run_all(two_engines, [(draw,) for draw in range(draws)], keep), 0)
    tasks = [(str(data), draw) for draw in range(draws // 2)]
    ruled_out, best = np.mean(run_all(twelve_engines, tasks, keep), 0)
    rows = [
        ["Two engines, 76% and 70% thumbs up: told apart", f"{ours:.1%}"],
        ["The same by Welch's test", f"{welch:.1%}"],
        ["Twelve MQM engines: ruled out", f"{ruled_out:.2f}"],
        ["The best of them is ruled out", f"{best:.1%}"],
    ]
    show(rows, ["--systems", ""])


def nightly(_: Path, draws: int, keep: Path | None) -> None:
    rows = []
    for app_sorts in (True, False):
        tasks = [(app_sorts, draw) for draw in range(draws // 10)]
        runs = run_all(learned_worlds.nightly_job, tasks, keep)
        worse = [(np.diff(values) < -NOTABLE_LOSS).any() for values in runs]
        ends = (f"{np.mean([values[k] for values in runs]):.1%}" for k in (0, -1))
        deployed = _rate([len(values) > 1 for values in runs])
        rows.append(["the best" if app_sorts else "poor", len(runs), _rate(worse), deployed, *ends])
    headers = ["the first candidate is", "runs", "deploy a worse model", "deploy any"]
    show(rows, [*headers, "thumbs up at first", "at the end"])


if __name__ == "__main__":
    parts = {one.__name__: one for one in (ranking, evaluate, learn, nightly)}
    parts["review"] = lambda data, draws, _: measure_reviews(data, draws)
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--draws", type=int, default=400, help="slow worlds take a share")
    arguments.add_argument("--keep", type=Path, help="a file of finished runs, to go on from")
    chosen = arguments.parse_args()
    for part in chosen.only:
        parts[part](chosen.data, chosen.draws, chosen.keep)
