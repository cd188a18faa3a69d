"""What people's own post-edits and preferences teach."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from common import parser, scratch, show
from encoder import ENCODER

import cfl
from cfl.feedback.corrections import edit_distance

T5 = {"policy": "google-t5/t5-small", "prefix": "translate English to German: ", "candidates": 4}
T5["engine"] = "int8"


def detokenised(text: str) -> str:
    """Roughly, so that no gain comes from learning the data's spacing."""
    text = re.sub(r'" (.*?) "', r'"\1"', text.replace(" @-@ ", "-"))
    return re.sub(r"(?<=[(\[]) | (?=[.,:;!?)\]%]|'s\b)", "", text)


def post_edits(data: Path, home: Path) -> None:
    """Another system wrote the outputs, so t5-small starts far from them."""
    rows = pd.read_parquet(data / "mlqe-pe-postedits/mlqe-pe-postedits.parquet")
    rows = rows[rows["pair"] == "en-de"].set_index("split")
    rows = rows[["source", "output", "post_edit"]].map(detokenised)
    home.mkdir(parents=True, exist_ok=True)
    for split, column in ((s, c) for s in ("train", "test") for c in rows):
        (home / f"{split}.{column}").write_text("\n".join(rows.loc[split, column]) + "\n")
    rows.loc["train"].to_csv(home / "edits.csv")
    roles = {"x": "source", "y": "output", "correction": "post_edit"}
    cfl.import_log(cfl.ImportSettings(files=home / "edits.csv", **roles, out=home / "log"))
    learned = cfl.learn(cfl.LearnSettings(logs=home / "log", **T5, family="neural", out=home / "m"))
    print(learned.feedback, learned.edits, learned.start, sep="\n", flush=True)
    pairs = {"source": home / "train.source", "reference": home / "train.post_edit"}
    cfl.train(cfl.TrainSettings(**pairs, **T5, family="neural", epochs=1, out=home / "trained"))
    systems = {
        "t5-small": T5,
        "cfl learn, on the log": {"policy": home / "m"},
        "cfl train, with the post-edits as references": {"policy": home / "trained"},
    }
    files = {}
    for number, (name, policy) in enumerate(systems.items()):
        if not (file := files.setdefault(name, home / f"outputs-{number}")).exists():
            lines = cfl.translate(cfl.TranslateSettings(**policy, source=home / "test.source"))
            file.write_text("\n".join(lines) + "\n")
    files["the system that was post-edited"] = home / "test.output"
    test = {"source": home / "test.source", "reference": home / "test.post_edit"}
    scores = cfl.compare(cfl.CompareSettings(policies=list(files.values()), **test)).systems
    table = []
    for (name, file), score in zip(files.items(), scores, strict=True):
        outputs, bleu = file.read_text().splitlines(), score.bleu
        distance = np.mean(list(map(edit_distance, outputs, rows.loc["test", "post_edit"])))
        table.append([name, f"{bleu.value:.2f}", f"{bleu.p_value or 1:.4f}", f"{distance:.1%}"])
    show(table, ["against the test post-edits", "BLEU", "p", "edit distance"])


def preferences(data: Path, home: Path) -> None:
    pairs = pd.read_parquet(data / "preferences/pairs.parquet")
    is_a = pairs["winner"] != "b"
    sets = {
        "pairs": pairs.assign(
            chosen=pairs["output_a"].where(is_a, pairs["output_b"]),
            rejected=pairs["output_b"].where(is_a, pairs["output_a"]),
            tie=pairs["winner"] == "tie",
        ),
        "rankings": _pairs_of(pd.read_parquet(data / "preferences/rankings.parquet")),
    }
    table = []
    for name, rows in sets.items():
        decided = rows[~rows["tie"] & (rows["chosen"] != rows["rejected"])]
        longer = np.sign(decided["chosen"].str.len() - decided["rejected"].str.len()).mean() / 2
        roles = {role: role for role in ("chosen", "rejected", "tie", "rater")}
        with scratch() as folder:
            rows.to_parquet(file := folder / "pairs.parquet")
            cfl.import_log(cfl.ImportSettings(files=file, x="source", **roles, out=folder / "log"))
            fits = [
                cfl.fit_dm(cfl.FitDmSettings(logs=folder / "log", encoder=one, out=folder / str(k)))
                for k, one in enumerate((None, ENCODER))
            ]
        shares = [0.5 + longer, *(fit.agreements[0].accuracy for fit in fits)]
        table.append([name, len(decided), *(f"{share:.1%}" for share in shares)])
    show(table, ["held-out accuracy", "pairs", "the longer text", "fit-dm", "with --encoder"])


def _pairs_of(rankings: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (one.source, one.output, other.output, one.rank == other.rank, one.rater)
        for _, screen in rankings.groupby("screen")
        for one, other in combinations(screen.sort_values("rank").itertuples(), 2)
    ]
    return pd.DataFrame(rows, columns=["source", "chosen", "rejected", "tie", "rater"])


if __name__ == "__main__":
    parts = {"post-edits": post_edits, "preferences": preferences}
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--keep", type=Path, help="a folder for the models, to go on from")
    given = arguments.parse_args()
    with scratch() as temporary:
        for part in given.only:
            parts[part](given.data, given.keep or temporary)
