"""Estimates, intervals and reward models on ratings that people gave."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
from common import parser, scratch, show

import cfl
from cfl.evaluation.verdicts.assessment import BETTER, SystemSums, VerdictCriteria, assess
from cfl.evaluation.weighting.terms import Terms
from cfl.storage.folds import source_buckets

MQM_FLOOR = -25
OBD_ITEMS = 34


def mqm_world(data: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rewards by segment and system, which systems agree on each segment, and the buckets."""
    scores = pd.read_csv(
        data / "mqm-ted/scores.tsv", sep="\t", quoting=csv.QUOTE_NONE, keep_default_na=False
    )
    scores = scores[~scores["system"].str.startswith("ref")].copy()
    scores["reward"] = 1 - scores["mqm"].clip(lower=MQM_FLOOR) / MQM_FLOOR
    scores["reward"] = scores.groupby(["seg_id", "mt"])["reward"].transform("mean")
    rewards, outputs, sources = (
        scores.pivot(index="seg_id", columns="system", values=name).to_numpy()
        for name in ("reward", "mt", "source")
    )
    return rewards, outputs[:, :, None] == outputs[:, None, :], source_buckets(sources[:, 0])


def mqm(data: Path, draws: int) -> None:
    rewards, same, buckets = mqm_world(data)
    segments, systems = rewards.shape
    truth, random, table = rewards.mean(0), np.random.default_rng(0), []
    for passes in (1, 10):
        rows = []
        for _ in range(draws):
            segment = np.tile(np.arange(segments), passes)
            shown = random.integers(systems, size=len(segment))
            propensity = same[segment, shown].mean(1)
            for system, value in enumerate(truth):
                log_weight = np.where(same[segment, shown, system], -np.log(propensity), -np.inf)
                moments = Terms.from_arrays(
                    rewards[segment, shown], log_weight, buckets[segment]
                ).moments()
                robust, plain = (
                    assess(SystemSums(moments), False, VerdictCriteria(robust=kind))
                    for kind in (True, False)
                )
                ours, gaussian = robust.estimates["shrunk"], plain.estimates["ips-r"]
                said_better = robust.verdict == BETTER
                rows.append(
                    {
                        "squared error of the log's mean": (moments.mean_reward - value) ** 2,
                        "squared error of SNIPS": (gaussian.value - value) ** 2,
                        "squared error of shrunk": (ours.value - value) ** 2,
                        "coverage, Gaussian": gaussian.low <= value <= gaussian.high,
                        "coverage, robust": ours.low <= value <= ours.high,
                        "width, Gaussian": gaussian.high - gaussian.low,
                        "width, robust": ours.high - ours.low,
                        "best system called better": said_better if value == truth.max() else None,
                        "false better": said_better if value <= truth.mean() else None,
                    }
                )
        table.append(pd.DataFrame(rows).astype(float).mean())
    show(
        [
            [name.replace("squared error", "RMSE")]
            + [f"{t[name] ** (0.5 if 'squared' in name else 1):.4f}" for t in table]
            for name in table[0].index
        ],
        ["mqm-ted", f"{segments:,} rows", f"{10 * segments:,} rows"],
    )


def obd(data: Path, home: Path) -> None:
    shown = pd.read_csv(data / "obd/thompson-men.csv").assign(uniform=1 / OBD_ITEMS)
    shown.to_parquet(home / "shown.parquet")
    roles = {"x": "timestamp", "y": "item_id", "reward": "click", "propensity": "propensity_score"}
    cfl.import_log(
        cfl.ImportSettings(files=home / "shown.parquet", **roles, keep="uniform", out=home / "obd")
    )
    cfl.import_log(
        cfl.ImportSettings(files=data / "obd/random-men.csv", **roles, out=home / "random")
    )
    found = cfl.evaluate(cfl.EvaluateSettings(logs=home / "obd", target_propensity="uniform"))
    observed = cfl.inspect_log(cfl.InspectSettings(log=home / "random")).rewards.mean
    rows = [
        [n, f"{e.value:.7f}", f"{e.low:.4f} to {e.high:.4f}"] for n, e in found.estimates.items()
    ]
    show(
        [*rows, ["observed in random-men.csv", f"{observed:.4f}", ""]],
        ["obd, uniform policy", "value", "95% interval"],
    )


def mlqe(data: Path, home: Path) -> None:
    roles = {"x": "original", "y": "translation", "reward": "z_mean", "keep": "model_scores"}
    for split in ("train", "test"):
        files = data / f"mlqe-pe/{split}.tsv"
        cfl.import_log(
            cfl.ImportSettings(files=files, **roles, reward_range=(-10, 10), out=home / split)
        )
    rows = []
    for name, features in (("text alone", ()), ("text and model_scores", "model_scores")):
        settings = cfl.FitDmSettings(
            logs=home / "train", test=home / "test", features=features, out=home / name
        )
        rows.append([name, f"{cfl.fit_dm(settings).test.correlation:.3f}"])
    show(rows, ["mlqe-pe", "Pearson with z_mean, test set"])


def junk(log: Path, dm: Path) -> None:
    """How often the reward model puts a spoiled output above one that was rated perfect."""
    rows, model = pd.read_parquet(log).query("reward == 1"), cfl.load_reward_model(dm)
    rows = rows[rows["y"].str.count(" ") >= 3]
    inputs, fair = list(map(cfl.Input, rows["x"])), rows["y"].tolist()
    spoiled = {
        "empty": [""] * len(fair),
        "Oui.": ["Oui."] * len(fair),
        "the first half": [" ".join(y.split()[: len(y.split()) // 2]) for y in fair],
        "another row's": np.random.default_rng(0).permutation(fair).tolist(),
    }
    usual = model(inputs, fair)
    shares = [f"{np.mean(model(inputs, texts) > usual):.1%}" for texts in spoiled.values()]
    show([[len(fair), *shares]], ["diabla, perfect outputs", *spoiled])


def diabla(data: Path, home: Path) -> None:
    log, dm = home / "diabla", home / "diabla.dm"
    roles = {"x": "source", "y": "mt", "reward": "judgment", "where": "direction=en-fr"}
    labels = "perfect=1,medium=0.5,poor=0"
    imported = cfl.import_log(
        cfl.ImportSettings(files=data / "diabla/feedback.tsv", **roles, reward_map=labels, out=log)
    )
    fitted = cfl.fit_dm(cfl.FitDmSettings(logs=log, out=dm)).out_of_fold
    junk(log, dm)
    network = {
        "policy": "google-t5/t5-small",
        "prefix": "translate English to French: ",
        "engine": "int8",
    }
    learned = cfl.learn(cfl.LearnSettings(logs=log, dm=dm, **network, out=home / "diabla.model"))
    row = [
        imported.rows,
        imported.unrated,
        f"{fitted.correlation:.3f}",
        learned.step,
        learned.verdict,
    ]
    show(
        [row], ["diabla en-fr, rows", "unrated", "out-of-fold correlation", "step kept", "verdict"]
    )


if __name__ == "__main__":
    parts = {"obd": obd, "mlqe": mlqe, "diabla": diabla}
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=["mqm", *parts], default=["mqm", *parts])
    arguments.add_argument("--draws", type=int, default=300)
    chosen = arguments.parse_args()
    for part in chosen.only:
        with scratch() as folder:
            mqm(chosen.data, chosen.draws) if part == "mqm" else parts[part](chosen.data, folder)
