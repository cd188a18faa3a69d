"""Worlds for `evaluate`. Each gives its verdict where there is no gain, or else a real one."""

import json
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import scratch
from mqm import mqm_sets

import cfl

Random = np.random.Generator
ROWS, LOOKS = 3000, 10
UNDECIDED = "cannot tell"
ROLES = {"id", "x", "y", "reward", "propensity", "system", "shown", "rater", "correction", "spans"}
ROLES |= {"chosen", "rejected"}
SYLLABLES = [consonant + vowel for consonant in "bdkl" for vowel in "aeiou"]
WORDS = np.array([one + other for one in SYLLABLES for other in SYLLABLES])
ENGINES = ["alpha", "beta", "gamma"]
all_mqm_sets = cache(mqm_sets)


def texts(random: Random, count: int, length: int = 5) -> list[str]:
    return [" ".join(words) for words in random.choice(WORDS, (count, length))]


def imported(frame: pd.DataFrame, out: Path) -> Path:
    """Columns play the role that they are named for, and any others are kept."""
    roles = {name: name for name in frame if name in ROLES}
    kept = [name for name in frame if name not in ROLES]
    cfl.import_log(cfl.ImportSettings(files=frame, **roles, keep=kept, out=out))
    return out


def evaluated(frame: pd.DataFrame, **question: Any) -> Any:
    with scratch() as home:
        return cfl.evaluate(cfl.EvaluateSettings(logs=imported(frame, home / "log"), **question))


def ab_test(new: pd.DataFrame, old: pd.DataFrame, **question: Any) -> str:
    """With groups, the verdict of any of them."""
    with scratch() as home:
        found = evaluated(new, against=imported(old, home / "old"), **question)
    verdicts = {one.verdict for one in found.groups.values() or [found]} - {UNDECIDED}
    return min(verdicts, default=UNDECIDED)


def ranked(frame: pd.DataFrame, engine: str, is_real: bool) -> str:
    """This engine's verdict if it is truly the best, and otherwise any engine's."""
    found = evaluated(frame, systems=True).systems
    verdicts = {one.verdict for one in found if one.system == engine or not is_real}
    return min(verdicts - {UNDECIDED}, default=UNDECIDED)


def thumbs(random: Random, chance: Any = 0.5, rows: int = ROWS, **columns: Any) -> pd.DataFrame:
    rated = {
        "x": texts(random, rows),
        "y": "output",
        "reward": 1.0 * (random.random(rows) < chance),
    }
    return pd.DataFrame(rated | columns)


def independent(random: Random, gain: float, _: Path) -> str:
    return ab_test(thumbs(random, 0.5 + gain), thumbs(random))


def clustered(shares: np.ndarray, column: str, is_shared: bool = False) -> Callable[..., str]:
    """Each cluster has a mood of its own."""

    def arm(random: Random, gain: float, prefix: str) -> pd.DataFrame:
        member = random.choice(len(shares), ROWS, p=shares / shares.sum())
        moods = random.beta(10 * (0.5 + gain), 10 * (0.5 - gain), len(shares))
        names = np.char.add("" if is_shared else prefix, member.astype(str))
        return thumbs(random, moods[member], **{column: names})

    return lambda random, gain, _: ab_test(arm(random, gain, "a"), arm(random, 0, "b"))


def groups(random: Random, gain: float, _: Path) -> str:
    labels = [random.integers(30, size=ROWS).astype(str) for _ in "ab"]
    new = thumbs(random, 0.5 + gain * (labels[0] == "0"), group=labels[0])
    return ab_test(new, thumbs(random, group=labels[1]), by="group")


def daily_imports(random: Random, gain: float, _: Path) -> str:
    """The first verdict, as a team that stops at it would see."""
    with scratch() as home:
        for _day in range(LOOKS):
            new = imported(thumbs(random, 0.5 + gain, ROWS // LOOKS), home / "new")
            old = imported(thumbs(random, 0.5, ROWS // LOOKS), home / "old")
            verdict = cfl.evaluate(cfl.EvaluateSettings(logs=new, against=old)).verdict
            if verdict != UNDECIDED:
                break
    return verdict


def offers(random: Random) -> list[cfl.Candidate]:
    return [
        cfl.Candidate(y, system=name) for y, name in zip(texts(random, 3), ENGINES, strict=True)
    ]


def shown_at_random(random: Random, liked: list[float], rows: int) -> pd.DataFrame:
    """A row for each of three engines' outputs."""
    shown = random.integers(3, size=rows)
    frame = thumbs(random, np.take(liked, shown), rows, id=np.arange(rows), propensity=1 / 3)
    frame = frame.loc[frame.index.repeat(3)]
    is_shown = (shown[:, None] == np.arange(3)).ravel()
    return frame.assign(y=texts(random, 3 * rows), system=ENGINES * rows, shown=is_shown)


@cache
def _kept_folder() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


@cache
def model_of(engine: str) -> Path:
    """One that always shows this engine."""
    home, liked = Path(_kept_folder().name), [float(name == engine) for name in ENGINES]
    log = imported(shown_at_random(np.random.default_rng(0), liked, 300), home / f"{engine}-log")
    return Path(cfl.learn(cfl.LearnSettings(logs=log, out=home / engine)).out)


@cache
def served(policy: str, baseline: str | None, rows: int) -> tuple[Path, pd.DataFrame]:
    """A log without ratings, and its responses."""
    random, out = np.random.default_rng(0), Path(_kept_folder().name, f"{policy}-{baseline}")
    models = {"policy": model_of(policy), "baseline": baseline and model_of(baseline)}
    with cfl.Server(cfl.ServeSettings(**models, explore=0.3, seed=0, out=out)) as server:
        shown = [vars(server.respond(source, offers(random))) for source in texts(random, rows)]
    return out, pd.DataFrame(shown)


def served_test(random: Random, gain: float, _: Path) -> str:
    log, shown = served("alpha", "beta", ROWS)
    liked = random.random(ROWS) < 0.5 + gain * (shown["system"] == "alpha")
    ratings = pd.DataFrame({"id": shown["id"], "reward": 1.0 * liked})
    with scratch() as home:
        live = shutil.copytree(log, home / "live")
        for day in np.split(random.permutation(ROWS), LOOKS):
            imported(ratings.iloc[day], live)
            if (verdict := cfl.evaluate(cfl.EvaluateSettings(logs=live)).verdict) != UNDECIDED:
                break
    return verdict


def serving_model(random: Random, gain: float, _: Path) -> str:
    """Exploring costs it much. With a gain, the model that is asked about shows a better engine."""
    log, shown = served("alpha", None, ROWS)
    chances = shown["system"].map({"alpha": 0.6, "beta": 0.6 + gain if gain else 0.2, "gamma": 0.2})
    ratings = pd.DataFrame({"id": shown["id"], "reward": 1.0 * (random.random(ROWS) < chances)})
    with scratch() as home:
        live = imported(ratings, shutil.copytree(log, home / "live"))
        policy = model_of("beta" if gain else "alpha")
        return cfl.evaluate(cfl.EvaluateSettings(logs=live, policy=policy)).verdict


def ramp_up(column: str) -> Callable[..., str]:
    """The new arm goes from 10% to 50% as all thumbs rise. The logs keep one column of that."""

    def world(random: Random, gain: float, _: Path) -> str:
        day = random.integers(1, 15, 2 * ROWS)
        share = np.where(day <= 7, 0.1, 0.5)
        is_new = random.random(2 * ROWS) < share
        known = {"day": [f"2026-03-{d:02}" for d in day]}
        known["propensity"] = np.where(is_new, share, 1 - share)
        chance = np.where(day <= 7, 0.7, 0.76) + gain * is_new
        rows = thumbs(random, chance, 2 * ROWS, **{column: known[column]})
        return ab_test(rows[is_new], rows[~is_new])

    return world


def loses_long(side: str) -> Callable[..., str]:
    """One engine against itself, with its MQM scores. The gain is a share of the penalties."""

    def world(random: Random, gain: float, data: Path) -> str:
        test = next(one for one in all_mqm_sets(data) if one.name == "zh-en newstest2020")
        rows = pd.DataFrame({"x": test.sources, "y": test.outputs[:, 0]})
        rows["reward"], lengths = test.rewards[:, 0], rows[side].str.len()
        is_new = random.random(len(rows)) < 0.5
        new = rows[is_new & (lengths <= lengths.quantile(0.9))]
        return ab_test(new.assign(reward=1 - (1 - gain) * (1 - new["reward"])), rows[~is_new])

    return world


def quiet_when_unhappy(
    frame: pd.DataFrame, random: Random, where: Any, rate: float = 0.5, quieter: float = 0.5
) -> pd.DataFrame:
    chance = np.where((frame["reward"] == 0) & where, quieter * rate, rate)
    return frame.assign(reward=frame["reward"].where(random.random(len(frame)) < chance))


def unequal_rates(random: Random, gain: float, _: Path) -> str:
    new = quiet_when_unhappy(thumbs(random, 0.5 + gain), random, not gain)
    return ab_test(new, quiet_when_unhappy(thumbs(random), random, False))


def a_little_quieter(random: Random, gain: float, _: Path) -> str:
    """Few requests are rated, and mostly well, so the rates of rating hardly differ."""
    new, old = (thumbs(random, 0.8 + own, 5 * ROWS) for own in (gain, 0))
    new = quiet_when_unhappy(new, random, not gain, 0.05, 0.7)
    return ab_test(new, quiet_when_unhappy(old, random, False, 0.05))


def rates_follow_weights(random: Random, gain: float, _: Path) -> str:
    target = random.random(ROWS) < 0.5
    log = thumbs(random, 0.5 + gain * target, propensity=0.5, target=1.0 * target)
    log = quiet_when_unhappy(log, random, target & (not gain))
    return evaluated(log, target_propensity="target").verdict


def rare_target(random: Random, gain: float, _: Path) -> str:
    explored = random.random(ROWS) < 0.02
    chances = {"propensity": np.where(explored, 0.02, 0.98), "target": 1.0 * explored}
    log = thumbs(random, np.where(explored, 0.95, 0.95 - gain), **chances)
    return evaluated(log, target_propensity="target").verdict


def engines(count: int, rated: float = 1.0) -> Callable[..., str]:
    def world(random: Random, gain: float, _: Path) -> str:
        shown = random.integers(count, size=ROWS).astype(str)
        log = thumbs(random, 0.5 + gain * (shown == "0"), propensity=1 / count, system=shown)
        return ranked(quiet_when_unhappy(log, random, False, rated), "0", bool(gain))

    return world


def engine_joins(random: Random, gain: float, _: Path) -> str:
    """For the last fifth of the log, in which all thumbs rise."""
    is_late = np.arange(ROWS) >= 0.8 * ROWS
    count = np.where(is_late, 3, 2)
    shown = np.take(ENGINES, random.integers(count))
    chance = np.where(is_late, 0.65, 0.5) + gain * (shown == "gamma")
    return ranked(thumbs(random, chance, system=shown, propensity=1 / count), "gamma", bool(gain))


def easy_domain(random: Random, gain: float) -> pd.DataFrame:
    """No propensities. Beta got most of the easy requests, and the gain is alpha's."""
    is_easy = random.random(ROWS) < 0.5
    is_beta = random.random(ROWS) < np.where(is_easy, 0.8, 0.2)
    chance = np.where(is_easy, 0.85, 0.5) - gain * is_beta
    columns = {"system": np.where(is_beta, "beta", "alpha"), "domain": np.where(is_easy, "a", "b")}
    return thumbs(random, chance, **columns)


def no_propensities(random: Random, gain: float, _: Path) -> str:
    """Such a log gets no verdict, so this is what its interval says."""
    found = evaluated(easy_domain(random, gain), systems=True)
    if found.difference.low <= 0:
        return UNDECIDED
    return "better" if found.target == "alpha" else "worse"


def all_rated(random: Random, gain: float, _: Path) -> str:
    ease = random.uniform(0.2, 0.7, 200).repeat(2)
    rewards = (ease + np.tile([gain, 0], 200) + random.normal(0, 0.15, 400)).clip(0, 1)
    rows = {"x": np.repeat(texts(random, 200), 2), "y": "output", "system": ENGINES[:2] * 200}
    return ranked(pd.DataFrame(rows | {"reward": rewards}), "alpha", bool(gain))


def with_errors(random: Random, errors: np.ndarray, length: int, kind: str) -> pd.DataFrame:
    outputs = texts(random, len(errors), length)
    sources = [text.upper().replace("A", "Y") for text in texts(random, len(errors), 10)]
    marks = [json.dumps([{"start": 5 * k, "end": 5 * k + 4} for k in range(n)]) for n in errors]
    pairs = zip(outputs, errors, strict=True)
    fixed = [" ".join([*random.choice(WORDS, n), *y.split()[n:]]) for y, n in pairs]
    return pd.DataFrame({"x": sources, "y": outputs, kind: marks if kind == "spans" else fixed})


def padding(kind: str) -> Callable[..., str]:
    """The new system writes 12 words for 10. The gain is a share of the errors."""

    def world(random: Random, gain: float, _: Path) -> str:
        new, old = (random.poisson(mean, 500).clip(max=4) for mean in (1 - gain, 1))
        return ab_test(with_errors(random, new, 12, kind), with_errors(random, old, 10, kind))

    return world


def corrected_when_wrong(has_all_rows: bool) -> Callable[..., str]:
    """Only wrong outputs are corrected. An export of those hides the new one's small errors."""

    def arm(random: Random, small: float) -> pd.DataFrame:
        errors = random.choice([0, 1, 4], 1000, p=[0.9 - small, small, 0.1])
        rows = with_errors(random, errors, 10, "correction")
        rows["correction"] = rows["correction"].where(errors > 0)
        return rows if has_all_rows else rows[errors > 0]

    def world(random: Random, gain: float, _: Path) -> str:
        return ab_test(arm(random, 0.2 - gain), arm(random, 0.2 if has_all_rows else 0))

    return world


HEAVY, DOMINANT = 1 / np.arange(1, 201), np.r_[1500, np.ones(1000)]
# Each with its real gain, or None where there is none to find.
WORLDS: dict[str, tuple[Callable[..., str], float | None]] = {
    "Independent rows": (independent, 0.04),
    "200 users an arm, a few of them heavy": (clustered(HEAVY, "user"), 0.2),
    "4 documents an arm": (clustered(np.arange(1.0, 5), "doc"), 0.45),
    "10 raters an arm, of differing strictness": (clustered(HEAVY[:10], "rater"), 0.3),
    "One source is 60% of the rows": (clustered(DOMINANT, "x", is_shared=True), 0.4),
    "Any of 30 groups": (groups, 0.3),
    "Ten daily imports, with a look after each": (daily_imports, 0.06),
    "A served test, looked at ten times": (served_test, 0.1),
    "The serving model, on its own log": (serving_model, 0.3),
    "A ramp-up while ratings drift, with dates": (ramp_up("day"), 0.05),
    "The same with propensities, and no dates": (ramp_up("propensity"), 0.05),
    "One arm loses its longest sources": (loses_long("x"), 0.3),
    "One arm loses its longest outputs": (loses_long("y"), 0.3),
    "One arm's unhappy users rate half as often": (unequal_rates, 0.06),
    "The same for the target's outputs in one log": (rates_follow_weights, 0.08),
    "A target shown on 2% of rows, with 95% thumbs up": (rare_target, 0.2),
    "Five engines": (engines(5), 0.12),
    "Four engines, a fifth of the rows rated": (engines(4, 0.2), 0.2),
    "An engine joins late, while ratings drift": (engine_joins, 0.15),
    "No propensities, and an engine got the easy domain": (no_propensities, 0.06),
    "Every engine rated on the same 200 sources": (all_rated, 0.05),
    "Marks, and longer outputs": (padding("spans"), 0.25),
    "Corrections, and longer outputs": (padding("correction"), 0.25),
    "Only wrong outputs are corrected": (corrected_when_wrong(True), 0.2),
    "The same, and only those are exported": (corrected_when_wrong(False), None),
    "5% rated, and one arm's unhappy users a little quieter": (a_little_quieter, 0.05),
}
