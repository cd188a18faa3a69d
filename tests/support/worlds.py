"""Made-up traffic whose true ratings are known."""

import numpy as np
import pandas as pd

import cfl

ENGINES = ["alpha", "beta", "gamma"]
ROLES = {"id", "x", "y", "reward", "propensity", "system", "shown", "rater", "correction", "spans"}
ROLES |= {"chosen", "rejected"}
WORDS = np.array([a + b + c + d for a in "bdkl" for b in "aeiou" for c in "bdkl" for d in "aeiou"])


def texts(draw, count, length=5):
    return [" ".join(words) for words in draw.choice(WORDS, (count, length))]


def thumbs(draw, chance, rows=2000, **columns):
    rated = {"x": texts(draw, rows), "y": "output", "reward": 1.0 * (draw.random(rows) < chance)}
    return pd.DataFrame(rated | columns)


def with_lists(draw, liked, chances):
    """A row for each output of each request. Both arguments are [requests, engines]."""
    requests, count = chances.shape
    shown = (chances.cumsum(1) < draw.random((requests, 1))).sum(1)
    frame = thumbs(draw, liked[np.arange(requests), shown], requests, id=np.arange(requests))
    frame = frame.loc[frame.index.repeat(count)].assign(
        y=texts(draw, count * requests),
        system=ENGINES[:count] * requests,
        shown=(shown[:, None] == np.arange(count)).ravel(),
        propensity=chances.ravel(),
    )
    return frame[frame["propensity"] > 0]


def imported(frame, out="log", **options):
    """Columns play the role that they are named for, and any others are kept."""
    roles = {name: name for name in frame if name in ROLES}
    kept = [name for name in frame if name not in ROLES]
    cfl.import_log(cfl.ImportSettings(files=frame, **roles, keep=kept, **options, out=out))
    return out


def evaluated(log, **options):
    return cfl.evaluate(cfl.EvaluateSettings(logs=log, **options))


def ab_test(new, old, **options):
    return evaluated(imported(new, "new"), against=imported(old, "old"), **options)


def learned(log="log", out="model", **options):
    return cfl.learn(cfl.LearnSettings(logs=log, out=out, **options))
