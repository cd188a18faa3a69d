import gzip
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.files import ROLES, files_of, stored
from support.tiny_models import tiny_policy
from support.toy import write_lines

import cfl
from cfl.feedback.logged_lists import complete_lists
from cfl.logging.store import Log
from cfl.policies.policy import Policy
from cfl.storage.folder import Folder
from cfl.storage.text_files import MAX_LINE_CHARACTERS

CLEAN = (
    'source,output,rating,p\nNA,null,0.75,0.5\n007,"a, ""b""\nc",0.25,1\n"""Hi"" é",x;y,,0.125\n'
)
EXPECTED = [
    ("NA", "null", 0.75, 0.5),
    ("007", 'a, "b"\nc', 0.25, 1.0),
    ('"Hi" é', "x;y", None, 0.125),
]
SEMICOLONS = (
    'source;output;rating;p\nNA;null;0,75;0,5\n007;"a, ""b""\nc";0,25;1\n"""Hi"" é";"x;y";;0,125\n'
)
AS_SAVED = {
    "clean.csv": CLEAN,
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n").replace("\r\nc", "\nc"),
    "semicolons.csv": SEMICOLONS,
    "sep-line.csv": "sep=;\n" + SEMICOLONS,
    "header.csv": CLEAN.replace("source,output,rating,p", " Source ,OUTPUT,Rating , P"),
    "empty-rows.csv": "\n" + CLEAN.replace("\n007", "\n,,,\n\n  \n007") + "\n\n",
    "title.csv": "Ratings, by source\n\n" + CLEAN,
    "joined.csv": CLEAN.replace("\n007", "\nsource,output,rating,p\n007"),
    "percent.csv": CLEAN.replace("0.75", "75%").replace("0.125", "12.5 %"),
    "spreadsheet.tsv": "source\toutput\trating\tp\nNA\tnull\t.75\t5e-1\n"
    '007\t"a, ""b""\nc"\t0.25\t1\n"""Hi"" é"\tx;y\tN/A\t0.125\n',
    "lines.jsonl": "".join(
        json.dumps(dict(zip(("source", "Output", "rating", "p"), row, strict=True))) + "\n"
        for row in EXPECTED
    ),
}


@pytest.fixture
def load(run):
    """Import a text as a file."""

    def invoke(text, *words, name="in.csv", roles=ROLES, **options):
        Path(name).write_bytes(text.encode())
        result = run("import", name, "--json", *words, **{"out": "log"} | roles | options)
        return result.stdout and json.loads(result.stdout)

    return invoke


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_log(load, name):
    report = load(AS_SAVED[name], name=name, propensity="p")
    assert stored() == EXPECTED
    assert (report["mode"], report["added"], report["unrated"]) == ("stochastic", 3, 1)


def test_parquet_gzip_and_another_encoding(run):
    pd.DataFrame(EXPECTED, columns=["source", "output", "rating", "p"]).to_parquet("in.parquet")
    Path("in.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    run("import", "in.parquet", "in.csv.gz", **ROLES, propensity="p", out="log")
    Path("old.csv").write_bytes(CLEAN.encode("cp1252"))
    run("import", "old.csv", **ROLES, propensity="p", out="log", fails="not UTF-8")
    run("import", "old.csv", **ROLES, propensity="p", encoding="cp1252", out="log")
    assert stored() == EXPECTED * 3


@pytest.mark.parametrize(
    "texts",
    [
        ['"Open quote', "plain", 'closing quote"'],
        ['"Wholly quoted"', "plain"],
        ['"Stop," he said', 'a 5" disk', "line\u2028separator\u0085"],
    ],
)
def test_stray_quotes_in_a_tsv_are_text(load, texts):
    load(
        "source\trating\toutput\n" + "".join(f"{text}\t1\t{text}\n" for text in texts),
        name="in.tsv",
    )
    assert stored("xy") == [(text, text) for text in texts]


@pytest.mark.parametrize(
    ("cells", "words", "rewards"),
    [
        (["1", "3", "5"], ["--reward-range", 1, 5], [0, 0.5, 1]),
        (["0", "85%", "100"], ["--reward-range", 0, 100], [0, 0.85, 1]),
        (["TRUE", "false", "👍", "Down"], [], [1, 0, 1, 0]),
        (
            ["Perfect ", "poor", "none", ""],
            ["--reward-map", "perfect=1,poor=0.1,none=0"],
            [1, 0.1, 0, None],
        ),
        (["0", "5", "40"], ["--reward-range", 25, 0, "--clip-rewards"], [1, 0.8, 0]),
        (["-0.0", "\u22125"], ["--reward-range", -25, 0], [1, 0.8]),
    ],
    ids=["stars", "percentages", "thumbs", "labels", "penalties", "negative"],
)
def test_kinds_of_reward(load, cells, words, rewards):
    load("source,output,rating\n" + "".join(f"a,b,{cell}\n" for cell in cells), *words)
    assert stored(["reward"]) == [(reward,) for reward in rewards]


def test_ratings_stay_raw_beside_their_rater_and_exports_may_overlap(load):
    rows = ["1,a,b,0.1,strict\n", "2,a,c,0.3,strict\n", "3,a,b,0.6,kind\n", "4,a,d,0.9,\n"]
    for export in (rows[:3], rows[1:]):
        load("id,source,output,rating,who\n" + "".join(export), rater="who", id="id")
    assert stored(["reward", "cfl_rater"])[:3] == [(0.1, "strict"), (0.3, "strict"), (0.6, "kind")]
    assert stored(["reward"])[3:] == [(0.9,)]


@pytest.mark.parametrize(
    "words",
    [["--rater", "who"], ["--reward-range", 1, 5], ["--reward-map", "a=1"], ["--clip-rewards"]],
    ids=lambda words: words[0],
)
def test_an_option_for_feedback_that_is_not_imported_is_refused(run, words):
    write_lines(Path("shown.csv"), ["x,y,who", "a,b,kim"])
    refusal = run("import", "shown.csv", *words, x="x", y="y", out="log", fails="--reward,")
    assert f"or leave out {words[0]}" in refusal.stderr
    assert not Path("log").exists()


@pytest.mark.parametrize(
    ("row", "words", "cause"),
    [
        (
            "a,b,1,-2",
            [],
            "line 3: the propensity -2 is outside (0, 1]. For logarithms, use --log-propensity",
        ),
        ("a,b,1,0", [], "line 3: the propensity 0 is outside"),
        ("a,b,1,1.5", [], "line 3: the propensity 1.5 is outside"),
        ("a,b,1,NaN", [], "line 3: the propensity is empty or NaN"),
        (
            "a,b,4,1",
            [],
            "line 3: the reward 4 is outside 0 to 1. Give its scale with --reward-range",
        ),
        ("a,b,good,1", [], "line 3: the reward 'good' is not a number. Map labels"),
        ("a,b,good,1", ["--reward-map", "1=1"], "line 3: the label 'good' is not in"),
        ('a,b,"1,234",1', ["--reward-range", 0, 5000], "could mark decimals or thousands"),
        ("a,b,c,1,1", [], "line 3: 5 fields, where the header has 4"),
        ("a,b,1", [], "line 3: 3 fields"),
        ('a,"b,1,1\nc,d,1,1', [], "line 3: unexpected end of data"),
        ("a,b,1,1", ["--keep", "lang"], "no column 'lang'. Its columns are 'source', 'output'"),
        ("a,b,1,1", ["--where", "source=z"], "--where left out all 2"),
        ("a" * (MAX_LINE_CHARACTERS + 1), [], "line 3: longer than the limit"),
        ('a,"' + "b\n" * MAX_LINE_CHARACTERS, [], "line 3: field larger than field limit"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_row_is_named_and_the_log_stays_as_it_was(load, row, words, cause):
    text = f"source,output,rating,p\nfine,row,1,1\n{row}\n"
    load(text, *words, propensity="p", fails=cause)
    assert not Path("log").exists()
    load(CLEAN, propensity="p")
    before = files_of("log")
    load(text, *words, propensity="p", fails=cause)
    assert files_of("log") == before


def test_log_propensities_far_below_a_floats_range(load):
    load("source,output,rating,lp\na,b,1,-2000\n", log_propensity="lp")
    assert stored(["log_propensity"]) == [(-2000,)]


def test_where_compares_texts_numbers_and_dates(load):
    rows = [
        "a,b,1,DE,9,2026-01-02",
        "c,d,1,de,10,2026-01-02",
        "e,f,1,fr,10,2026-01-02",
        "g,h,1,de,10,2025-12-31",
    ]
    conditions = [w for c in ("lang=de", "n>9.5", "day>=2026-01-01") for w in ("--where", c)]
    assert (
        load("\n".join(["source,output,rating,lang,n,day", *rows]), *conditions)["filtered_out"]
        == 3
    )
    assert stored("x") == [("c",)]


def test_columns_that_start_null_or_appear_late_are_kept(load):
    row = {"source": "a", "output": "b", "rating": 1}

    def add(*records, keep):
        text = "".join(json.dumps(row | record) + "\n" for record in records)
        load(text, *(word for name in keep for word in ("--keep", name)), name="in.jsonl")

    add({"code": None}, keep=["code"])
    add({}, {"code": "007", "score": 1.5}, keep=["code", "score"])
    assert stored(["code", "score"]) == [(None, None), (None, None), ("007", 1.5)]
    assert len(list(Log("log").tables())) == 2


def test_a_kept_number_with_a_thousands_separator_is_not_guessed_at(run):
    write_lines(Path("in.csv"), ["source,output,rating,n", 'a,b,1,"1,234"'])
    assert "thousands separator" in run("import", "in.csv", **ROLES, keep="n", out="log").stderr
    assert stored("n") == [("1,234",)]


def test_a_new_day_appends_and_the_same_file_does_not(load):
    load(CLEAN)
    before = files_of("log")
    assert load(CLEAN, name="copy.csv")["repeated"] == 3
    assert files_of("log") == before
    assert (
        load(CLEAN + "new,day,1,1\n", propensity="p", fails="deterministic, and these rows are not")
        == ""
    )
    assert load("source,output,rating\nNA,null,0.75\n")["rows"] == 4


def test_a_cumulative_export_with_ids_adds_only_what_is_new(load):
    load("id,source,output,rating\n1,a,b,\n2,c,d,1\n", id="id")
    report = load("id,source,output,rating\n1,a,b,0.5\n2,c,d,1\n3,e,f,0\n3,e,f,0\n", id="id")
    assert (report["added"], report["ratings_joined"], report["repeated"]) == (1, 1, 2)
    assert stored(["id", "reward"]) == [("1", 0.5), ("2", 1), ("3", 0)]
    load(
        "id,source,output,rating\n2,c,other,1\n",
        id="id",
        fails="line 2 (id '2') is in the log with another source",
    )


def test_late_ratings_join_by_id(load):
    load(
        "id,source,output\n1,a,b\n2,c,d\n3,e,f\n", roles={"x": "source", "y": "output", "id": "id"}
    )
    join = {"id": "id", "reward": "stars"}
    assert load("id,stars\n3,1\n9,1\n1,0.5\n", roles=join)["unknown_ids"] == 1
    assert stored(["reward"]) == [(0.5,), (None,), (1,)]
    load(
        "id,stars\n2,1\n1,0\n",
        roles=join,
        fails="line 3 (id '1') is in the log with another reward",
    )
    load("id,stars\n2,1\n2,0\n", roles=join, fails="line 3 (id '2') rates an id again")
    load("id,stars\n7,1\n", roles=join, fails="None of the 1 ids")
    load("id,stars\n2,1\n2,0\n1,0\n", roles=join, repeats="last")
    assert stored(["reward"]) == [(0,), (0,), (1,)]


@pytest.mark.parametrize("failing_call", range(7))
def test_an_interrupted_import_is_all_or_nothing(load, monkeypatch, failing_call):
    load("id,source,output,rating\n1,a,b,\n", id="id")
    update, calls = "id,source,output,rating\n1,a,b,1\n2,c,d,0\n", []

    def failing(method):
        def call(*arguments):
            calls.append(method)
            if len(calls) > failing_call:
                raise OSError(28, "No space left on device")
            return method(*arguments)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", failing(Folder.write))
        patch.setattr(Folder, "move", failing(Folder.move))
        load(update, id="id", fails="No space left")
    rewards = [reward for table in Log("log").tables() for reward in table["reward"].to_pylist()]
    assert rewards == ([None] if failing_call < 3 else [1, 0])
    if list(Path("log").glob("*.parquet")):
        assert pd.read_parquet("log")["id"].is_unique
    load(update, id="id")
    assert stored(["id", "reward"]) == [("1", 1), ("2", 0)]
    assert sorted(files_of("log")) == [
        "log/_manifest.json",
        "log/_retired/part-000000.parquet",
        "log/part-000000-r1.parquet",
        "log/part-000001-r1.parquet",
    ]


def test_inspect_describes_a_log(load, run):
    load(CLEAN + "NA,null,0.5,0.5\nNA,other,1,0.5\n", propensity="p")
    report = json.loads(run("inspect", "log", "--json").stdout)
    assert (report["rows"], report["unrated"], report["problems"]) == (5, 1, [])
    assert report["duplicates"] == {"ids": 0, "sources": 2, "pairs": 1}
    assert report["rewards"]["deviation"] == pytest.approx(math.sqrt(np.var([0.75, 0.25, 0.5, 1])))
    assert report["propensities"]["min"] == pytest.approx(0.125)
    assert "ips" in report["learn_with"]
    assert "every checksum matches" in run("inspect", "log").stdout


def test_inspect_names_every_problem(logs, tmp_path):
    log = shutil.copytree(logs["deterministic"], tmp_path / "log")
    write_lines(log / "part-000000.parquet", ["torn"])
    shutil.copy(log / "part-000001.parquet", log / "extra.parquet")
    report = cfl.inspect_log(cfl.InspectSettings(log=log))
    assert ["extra.parquet" in report.problems[0], "part-000000" in report.problems[1]] == [
        True
    ] * 2
    assert ("ips" in report.learn_with, report.evaluate_with) == (False, [])


def test_an_imported_log_is_learned_from(run, tiny_models, letters):
    sources = letters["source"].read_text().splitlines()
    outputs = [["a a", "b c", "c"][line % 3] for line in range(len(sources))]
    frame = pd.DataFrame({"source": sources, "output": outputs})
    frame["shift"] = np.arange(len(frame)) % 2
    frame["rating"] = 0.5 * (frame["output"] == "a a") + 0.4 * frame["shift"]
    for name, part in (("one", frame[:100]), ("two", frame[100:])):
        part.to_csv(f"{name}.csv")
        run("import", f"{name}.csv", **ROLES, keep="shift", out=name)
    for name, features, least, most in (
        ("text", [], 0.5, 0.8),
        ("both", ["--feature", "shift"], 0.95, 1),
    ):
        report = json.loads(
            run("fit-dm", "one", *features, "--json", test="two", trees=10, out=name).stdout
        )
        assert least < report["test"]["correlation"] < most
    run("learn", "one", "two", dm="both", out="model", fails="Give --policy")
    options = {"policy": tiny_models["t5"], "max_length": 3, "candidates": 31, "engine": "torch"}
    report = json.loads(
        run("learn", "one", "two", "--json", dm="both", **options, out="model").stdout
    )
    assert (report["rows"], report["verdict"]) == (200, "cannot tell")
    assert run("translate", policy="model", source=letters["source"]).stdout.count("a a\n") > 150


def test_a_logged_output_that_the_beam_misses_is_added_to_its_list(load, tiny_models):
    load("source,output,rating\na b,c c b a,1\n")
    policy = Policy(tiny_policy(tiny_models["t5"], candidates=2, max_length=6))
    (item,) = complete_lists(policy, next(Log("log").rated_rows())).inputs
    expected = policy.log_prob([item], [cfl.Output("c c b a")]).item() / 5
    assert (len(item.candidates), item.candidates[-1].text) == (3, "c c b a")
    assert item.candidates[-1].score == pytest.approx(expected)
