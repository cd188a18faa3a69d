"""Choosing among engines from ratings of the one that was shown, against the A/B winner."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import parser, run_all, scratch, show
from mqm import TestSet, chrf_sets, mqm_sets

import cfl
from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.evaluation.study.study import Study, StudyOptions
from cfl.evaluation.verdicts.incumbent import Incumbent
from cfl.features.space import Features
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.engines import choice, ratings, regression
from cfl.learners.engines.learner import EngineLearner
from cfl.runtime.devices import CPU

FOLDS, TUNED_SETS = 5, 12


@dataclass(frozen=True)
class Setting:
    engines: int | None = None
    """Drawn at random from the set's; None takes them all."""
    first_share: float | None = None
    """Of the traffic, for one of them. Otherwise they share it equally."""
    rated: float = 1.0
    repeats: int = 1
    """How often each source is asked for."""
    way: str = "choice"
    effort: float = 1.0
    """Its number of draws, beside the others'. Small logs are quick and noisy."""


SETTINGS = {
    "all the engines": Setting(),
    "2 engines": Setting(2, effort=2),
    "3 engines": Setting(3),
    "4 engines": Setting(4),
    "2 engines, 80/20, a fifth rated": Setting(2, 0.8, 0.2, effort=4),
    "4 engines, 80% to one, a fifth rated": Setting(4, 0.8, 0.2, effort=2),
}
FURTHER = {
    "3 ratings a source": Setting(repeats=3, effort=0.3),
    "10 ratings a source": Setting(repeats=10, effort=0.15),
    "a router": Setting(way="router"),
    "with CometKiwi and MetricX": Setting(way="estimates"),
    "sets with marks: the scores": Setting(way="scores alone"),
    "sets with marks: the marks": Setting(way="spans"),
    "sets with marks: both": Setting(way="rating and spans"),
}
PRIORS = ("AGREEMENT_MEAN", "ENGINE_SPREAD", "SPREAD_DOUBT")
# Whether an engine counts by how far the outputs differ, and then the PRIORS.
GRID = list(product((False, True), (0.06, 0.09), (0.1, 0.2), (0.6, 1.2)))


@cache
def all_sets(data: str) -> list[TestSet]:
    """The first TUNED_SETS may tune the priors. The others have had no say in anything."""
    others = (chrf_sets(Path(data), name) for name in ("wmt24-chat", "wmt25-terminology"))
    return [*mqm_sets(Path(data)), *(one for some in others for one in some)]


def requests(test: TestSet, lines: np.ndarray, with_estimates: bool) -> list[cfl.Input]:
    estimates = test.estimates if with_estimates else {}
    return [
        cfl.Input(
            test.sources[line],
            [
                cfl.Candidate(y, 0.0, {n: v[line, k] for n, v in estimates.items()}, system=name)
                for k, (name, y) in enumerate(zip(test.engines, test.outputs[line], strict=True))
            ],
        )
        for line in lines
    ]


@dataclass(frozen=True)
class Traffic:
    """Requests for these lines of a set, with the engine that each was shown."""

    test: TestSet
    lines: np.ndarray
    shown: np.ndarray
    ratings: np.ndarray
    chances: np.ndarray

    @classmethod
    def draw(
        cls, test: TestSet, lines: np.ndarray, setting: Setting, random: np.random.Generator
    ) -> "Traffic":
        count, lines = len(test.engines), np.repeat(lines, setting.repeats)
        first = setting.first_share or 1 / count
        chances = np.r_[first, np.full(count - 1, (1 - first) / (count - 1))]
        shown = random.choice(count, len(lines), p=chances)
        is_rated = random.random(len(lines)) < setting.rated
        ratings = np.where(is_rated, test.rewards[lines, shown], np.nan)
        return cls(test, lines, shown, ratings, chances)

    def imported(self, way: str, out: Path) -> Path:
        test, lines, count = self.test, self.lines, len(self.chances)
        table = pd.DataFrame(
            {
                "id": np.repeat(np.arange(len(lines)), count),
                "x": np.repeat(test.sources[lines], count),
                "y": test.outputs[lines].ravel(),
                "system": np.tile(test.engines, len(lines)),
                "shown": (self.shown[:, None] == np.arange(count)).ravel(),
                "propensity": np.tile(self.chances, len(lines)),
                "reward": np.repeat(self.ratings, count),
            }
        )
        if "spans" in way:
            table["spans"] = np.repeat(test.spans[lines, self.shown], count)
        if way == "spans":
            del table["reward"]
        if way == "router":
            table = table[table.pop("shown")]
        roles = {name: name for name in table}
        estimates = test.estimates if way == "estimates" else {}
        table = table.assign(**{name: v[lines].ravel() for name, v in estimates.items()})
        cfl.import_log(
            cfl.ImportSettings(files=table, **roles, candidate_features=list(estimates), out=out)
        )
        return out

    def learned(self, way: str, home: Path) -> Any:
        """Through `cfl import` and `cfl learn`, with no options."""
        log = self.imported(way, home / "log")
        return cfl.learn(cfl.LearnSettings(logs=log, out=home / "model"))


def draw_trial(test: TestSet, setting: Setting, seed: list[int]) -> tuple[Traffic, np.ndarray]:
    """Traffic from four fifths of the documents, and the lines of the others."""
    random = np.random.default_rng(seed)
    test = test.with_engines(random.permutation(len(test.engines))[: setting.engines])
    documents = pd.factorize(test.documents)[0]
    is_tested = random.permutation(documents.max() + 1)[documents] % FOLDS == 0
    return Traffic.draw(test, np.flatnonzero(~is_tested), setting, random), np.flatnonzero(
        is_tested
    )


def gain(test: TestSet, lines: np.ndarray, chosen: Any) -> float:
    """Over a random engine."""
    return float(test.rewards[lines, chosen].mean() - test.rewards[lines].mean())


@contextmanager
def priors_at(point: int | None) -> Iterator[None]:
    with ExitStack() as patches:
        if point is not None:
            weighs_difference, *values = GRID[point]
            priors = dict(zip(PRIORS, values, strict=True))
            patches.enter_context(patch.multiple(regression, **priors))
            if not weighs_difference:
                patches.enter_context(patch.object(choice, "typical_difference", lambda _: None))
        yield


def tuning_trial(data: str, number: int, name: str, draw: int) -> list[float]:
    """The gain at each point of the grid, of the regression alone."""
    traffic, lines = draw_trial(all_sets(data)[number], SETTINGS[name], [0, number, draw])
    tested, gains, gathered = Features(requests(traffic.test, lines, False)), [], {}
    with scratch() as home, patch.object(ratings, "MAX_WORD_ENTRIES", 0):
        study = Study(RatedLogs(traffic.imported("choice", home / "log")), StudyOptions())
        for point, (variant, *_) in enumerate(GRID):
            with priors_at(point):
                if variant not in gathered:
                    made = choice.EngineChoice(study, Incumbent(""), SeenRows(), CPU, 0)
                    rows = EngineLearner(made, None, None).read_feedback()[0]
                    gathered[variant] = made.space, rows, made.space.dense(tested)
                space, rows, dense = gathered[variant]
                effects = regression.fit_effects(rows, [], regression.prior_for(space))
            chosen = (dense @ effects.dense).reshape(len(lines), -1).argmax(1)
            gains.append(gain(traffic.test, lines, chosen))
    return gains


def trial(data: str, number: int, name: str, draw: int, point: int | None) -> dict[str, float]:
    setting = (SETTINGS | FURTHER)[name]
    traffic, lines = draw_trial(all_sets(data)[number], setting, [1, number, draw])
    test, inputs = traffic.test, requests(traffic.test, lines, setting.way == "estimates")
    with scratch() as home, priors_at(point):
        policy = cfl.load_policy(traffic.learned(setting.way, home).out)
    chosen = [test.engines.index(listed[0].system) for listed in policy.candidates(inputs)]
    agreement = Features(inputs).engine_columns([])["consensus"].reshape(len(lines), -1)
    winner = pd.Series(traffic.ratings).groupby(traffic.shown).mean().idxmax()
    return {
        "gap": test.rewards.mean(0).max() - test.rewards.mean(),
        "A/B winner": gain(test, lines, winner),
        "agreement": gain(test, lines, agreement.round(9).argmax(1)),
        "cfl": gain(test, lines, chosen),
        "called": len(policy.engines) / len(test.engines),
    }


def _tasks(sets: list[TestSet], numbers: range, settings: dict, draws: int) -> pd.DataFrame:
    def applies(test: TestSet, way: str) -> bool:
        needs_marks = "spans" in way or way == "scores alone"
        return bool(test.estimates or way != "estimates") and not (
            needs_marks and test.spans is None
        )

    rows = [
        (number, name, draw)
        for name, setting in settings.items()
        for draw in range(round(draws * setting.effort))
        for number in numbers
        if applies(sets[number], setting.way)
    ]
    return pd.DataFrame(rows, columns=["set", "setting", "draw"])


def tuned_points(data: str, draws: int, keep: Path | None) -> dict[int, int]:
    """For each set, the point of the grid that does best on the others."""
    tasks = _tasks(all_sets(data), range(TUNED_SETS), SETTINGS, draws)
    found = run_all(tuning_trial, [(data, *task) for task in tasks.to_numpy().tolist()], keep)
    gains = (
        pd.DataFrame(found).groupby([tasks["set"], tasks["setting"]]).mean().groupby("set").sum()
    )
    points = {number: int(gains.drop(number).sum().idxmax()) for number in gains.index}
    rows = [["all", *GRID[gains.sum().idxmax()]]]
    rows += [[f"all but {all_sets(data)[k].name}", *GRID[point]] for k, point in points.items()]
    show(rows, ["tuned on", "weighs differences", *map(str.lower, PRIORS)])
    return points


def _pooled(label: str, trials: pd.DataFrame) -> list[str]:
    """The shares of the gaps' sum, with the standard error of cfl's lead."""
    trials = trials.assign(lead=trials["cfl"] - trials["A/B winner"])
    cells = trials.groupby(["set", "setting"])
    sums = cells.mean().sum()
    shares, error = sums / sums["gap"], np.hypot.reduce(cells["lead"].sem()) / sums["gap"]
    return [
        label,
        *(f"{shares[way]:.2f}" for way in ("A/B winner", "agreement", "cfl")),
        f"{shares['lead']:+.3f} ± {error:.3f}",
        f"{cells['called'].mean().mean():.0%}",
    ]


def measure(
    data: str, numbers: range, settings: dict, draws: int, points: dict, keep: Path | None
) -> None:
    sets, tasks = all_sets(data), _tasks(all_sets(data), numbers, settings, draws)
    jobs = [(data, *task, points.get(task[0])) for task in tasks.to_numpy().tolist()]
    trials = tasks.join(pd.DataFrame(run_all(trial, jobs, keep)))
    rows = [_pooled(name, own) for name, own in trials.groupby("setting", sort=False)]
    if settings is SETTINGS:
        rows.append(_pooled("over all", trials))
        rows += [_pooled(sets[number].name, own) for number, own in trials.groupby("set")]
    show(rows, ["", "A/B winner", "agreement", "cfl", "cfl's lead", "engines called"])


if __name__ == "__main__":
    parts = ["settings", "unseen", "further"]
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--draws", type=int, default=20, help="of each set in each setting")
    arguments.add_argument("--keep", type=Path, help="a file of finished runs, to go on from")
    given = arguments.parse_args()
    folder, tuned = str(given.data), range(TUNED_SETS)
    best = tuned_points(folder, given.draws // 2, given.keep)
    if "settings" in given.only:
        measure(folder, tuned, SETTINGS, given.draws, best, given.keep)
    if "unseen" in given.only:
        unseen = range(TUNED_SETS, len(all_sets(folder)))
        measure(folder, unseen, SETTINGS, given.draws, {}, given.keep)
    if "further" in given.only:
        measure(folder, tuned, FURTHER, given.draws, best, given.keep)
