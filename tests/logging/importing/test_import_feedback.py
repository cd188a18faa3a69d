"""Importing corrections, marks and preferences."""

import json
import shutil

import pandas as pd
import pytest
from support.files import STORED, files_of

from cfl.logging.store import Log

SHOWN = pd.DataFrame({"id": [1, 2, 3], "x": ["a", "b", "c"], "y": ["eins", "😀 zwei", "drei"]})


@pytest.fixture
def load(run):
    def invoke(columns, *words, name="in.csv", **options):
        frame = pd.DataFrame(columns)
        {
            "csv": lambda: frame.to_csv(name, index=False),
            "jsonl": lambda: frame.to_json(name, orient="records", lines=True),
            "parquet": lambda: frame.to_parquet(name),
            "xlsx": lambda: frame.to_excel(name, index=False),
        }[name.split(".")[1]]()
        roles = {role: role for role in frame.columns}
        result = run("import", name, "--json", *words, **roles, **{"out": "log"} | options)
        return result.stdout and json.loads(result.stdout)

    return invoke


def column(name):
    return [value for table in Log("log").tables([name]) for value in table[name].to_pylist()]


def span(start, end, severity=None):
    return {"start": start, "end": end, "severity": severity}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize("is_late", [False, True])
def test_each_kind_comes_with_its_row_or_later(load, suffix, is_late):
    given = {
        "correction": ["NA", None, "drei"],
        "spans": [[span(0, 2, "Major")], [], None],
        "chosen": [None, "zwo", None],
        "rejected": [None, "😀 zwei", None],
        "rater": ["kim", "lee", None],
    }
    if is_late:
        load(SHOWN)
    report = load((SHOWN[["id"]] if is_late else SHOWN).assign(**given), name=f"in.{suffix}")
    assert report["feedback"] == {"marked outputs": 2, "corrections": 2, "preferences": 1}
    assert column("cfl_correction") == ["NA", None, "drei"]
    assert column("cfl_spans") == [[span(0, 2, 5.0)], [], None]
    pair = {"chosen": "zwo", "rejected": "😀 zwei", "tie": False}
    assert column("cfl_preferences") == [None, [pair], None]
    assert (column("cfl_editor"), column("reward")) == (["kim", "lee", None], [None] * 3)


def test_a_correction_keeps_its_own_rater_beside_the_ratings(load):
    load(SHOWN.assign(reward=1, rater="kim"))
    load({"id": [2], "correction": ["zwei"], "rater": ["lee"]})
    assert column("cfl_rater") == ["kim"] * 3
    assert column("cfl_editor") == [None, "lee", None]


def test_the_same_feedback_again_changes_nothing_and_other_feedback_needs_a_choice(load):
    load(SHOWN.assign(correction=["un", "", " "]))
    before = files_of("log")
    again = load({"id": [1], "correction": ["un"]})
    assert (again["repeated"], again["feedback"]) == (1, {"corrections": 0})
    load({"id": [1], "correction": ["une"]}, fails="line 2 (id '1') contradicts")
    load({"id": [2, 2], "correction": ["deux", "2"]}, fails="line 3 (id '2') contradicts")
    load({"id": [1], "correction": ["une"]}, repeats="first")
    assert files_of("log") == before
    load({"id": [1], "correction": ["une"]}, repeats="last")
    assert column("cfl_correction") == ["une", None, None]


def test_offsets_count_code_points_or_a_browsers_units(load):
    load(SHOWN)
    marks = {"id": [2], "spans": ['[{"start": 3, "end": 7}]']}
    load(marks, fails="which has 6 code points. If it counts as a browser does, add --offsets")
    load(marks, offsets="utf-16")
    assert column("cfl_spans")[1] == [span(2, 6)]
    load({"id": [2], "spans": ['[{"start": 1, "end": 2}]']}, offsets="utf-16", fails="in two")


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ('[{"start": 2, "end": 5}]', "outside the output"),
        ('[{"start": -1, "end": 2}]', "outside the output"),
        ('[{"start": 3, "end": 2}]', "does not run forward"),
        ('[{"start": 0}]', "lacks its start or its end"),
        ('[{"start": 0, "end": 1, "severity": "awful"}]', "minor, major"),
        ("0-2", "not a JSON list"),
        ("[" * 5000, "not a JSON list"),
    ],
    ids=range(7),
)
def test_a_bad_span_is_refused_with_its_row(run, load, is_late, cell, cause):
    load(SHOWN if is_late else SHOWN.assign(id=[4, 5, 6]))
    before = files_of("log")
    frame = (SHOWN[["id"]] if is_late else SHOWN).assign(spans=["[]", "", cell])
    load(frame, fails=cause)
    load(frame, fails="in.csv, line 4")
    assert files_of("log") == before


def test_pairs_need_no_shown_output_and_their_order_tells_nothing(load):
    first, second = [f"good {n}" for n in range(200)], [f"poor {n}" for n in range(200)]
    load({"x": range(200), "chosen": first, "rejected": second, "tie": ["tie", "0.00"] * 100})
    assert 70 < len({*column("y")} & {*first}) < 130
    assert [pairs[0]["tie"] for pairs in column("cfl_preferences")[:2]] == [True, False]


def test_one_row_gathers_several_pairs(load):
    load({"id": [1] * 3, "x": ["a"] * 3, "chosen": list("ppq"), "rejected": list("qrr")})
    load({"id": [1], "chosen": ["r"], "rejected": ["q"]}, fails="contradicts")
    load({"id": [1], "chosen": ["s"], "rejected": ["s "]})
    (pairs,) = column("cfl_preferences")
    assert [tuple(pair.values()) for pair in pairs[2:]] == [("q", "r", False), ("s", "s ", True)]


@pytest.mark.parametrize(
    ("columns", "words", "cause"),
    [
        ({"x": ["a"], "chosen": ["b"]}, [], "both --chosen and --rejected"),
        ({"x": ["a"], "chosen": ["b"], "rejected": [""]}, [], "line 2: a pair needs both"),
        ({"x": ["a"], "chosen": ["b"], "rejected": ["c"], "reward": [1]}, [], "with --y"),
        ({"x": ["a"], "chosen": ["b"], "rejected": ["c"], "tie": ["b"]}, [], "is a tie"),
        ({"correction": ["a"]}, [], "--id"),
        ({"x": ["a"], "y": ["b"]}, ["--offsets", "utf-16"], "Give that column too"),
    ],
)
def test_options_that_do_not_fit_are_refused(load, columns, words, cause):
    load(columns, *words, fails=cause)


def test_feedback_survives_a_round_trip_through_pandas(run, load):
    load(SHOWN.assign(correction="x", spans=[[span(0, 1)]] * 3, rater="kim"))
    pd.read_parquet("log").to_parquet("copy.parquet")
    run("import", "copy.parquet", id="id", x="x", y="y", out="copy")
    pd.testing.assert_frame_equal(pd.read_parquet("copy"), pd.read_parquet("log"))
    assert "corrections" in run("inspect", "copy").stdout


def test_a_version_2_log_takes_corrections(load):
    old = pd.read_parquet(shutil.copytree(STORED / "v2/log", "log"))
    load({"id": old["id"][:1], "correction": ["new"], "rater": ["kim"]})
    new = pd.read_parquet("log")
    assert new.loc[0, ["cfl_correction", "cfl_editor"]].tolist() == ["new", "kim"]
    same = old.columns.drop("cfl_correction")
    pd.testing.assert_frame_equal(new[same], old[same])
