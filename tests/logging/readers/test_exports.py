"""Files as rating tools, spreadsheets and pandas write them."""

import json
from pathlib import Path

import pandas as pd
import pytest
from support.files import ROLES, stored
from support.toy import write_lines

from cfl.logging.store import Log


def chat(source, output):
    return [
        {"role": "system", "content": "Translate."},
        {"role": "user", "content": source},
        {"role": "assistant", "content": [{"type": "text", "text": output}]},
    ]


RECORDS = [
    {"data": {"rating": 1}, "talk": {"messages": chat("a", "é")}},
    {"data": {"rating": -1}, "talk": {"messages": chat("b", "d")}},
    {"data": {}, "talk": {"messages": chat("c", "e")}},
]
NESTED = {"x": "talk", "y": "talk.messages", "reward": "data.rating", "out": "log"}


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.csv", "a.xlsx"])
def test_paths_lead_into_arrays_lines_and_cells(run, name):
    cells = pd.DataFrame(RECORDS).map(json.dumps)
    Path("a.json").write_text(json.dumps(RECORDS, indent=1))
    write_lines(Path("a.jsonl"), map(json.dumps, RECORDS))
    cells.to_csv("a.csv", index=False)
    cells.to_excel("a.xlsx", startrow=2)
    run("import", name, "--reward-range", -1, 1, **NESTED | {"reward": "data.ratng"}, fails="path")
    run("import", name, "--reward-range", -1, 1, **NESTED)
    assert stored(["x", "y", "reward"]) == [("a", "é", 1), ("b", "d", 0), ("c", "e", None)]


def test_a_path_into_parquet_and_a_torn_array(run):
    pd.DataFrame({"t": [{"x": "a", "y": "b"}], "r": [[0.5, 1]]}).to_parquet("a.parquet")
    run("import", "a.parquet", x="t.x", y="t.y", reward="r[0]", where="r[1]>0.9", out="log")
    assert stored(["x", "y", "reward"]) == [("a", "b", 0.5)]
    Path("a.json").write_text(json.dumps(RECORDS)[:-9])
    run("import", "a.json", "--reward-range", -1, 1, **NESTED, fails="a.json, item 3")


def test_a_workbook_with_a_cover_sheet_and_a_total(run):
    rows = [[1, 12, "007", 0.5], [2, "b", "c", None], [None, "Total", None, 0.5]]
    frame = pd.DataFrame(rows, columns=["Id", *ROLES.values()])
    for name, sheets in (("one.xlsx", ["May"]), ("two.xlsx", ["May", "June"])):
        with pd.ExcelWriter(name) as book:
            pd.DataFrame({"notes": ["Ratings"]}).to_excel(book, sheet_name="Cover")
            for sheet in sheets:
                frame.to_excel(book, sheet_name=sheet, index=False)
    assert (
        "row 4 looks like a total" in run("import", "one.xlsx", **ROLES, id="id", out="log").stderr
    )
    assert stored(["id", "x", "y", "reward"]) == [("1", "12", "007", 0.5), ("2", "b", "c", None)]
    run("import", "two.xlsx", **ROLES, out="other", fails="several sheets: June, May")
    run("import", write_lines(Path("a.xlsx"), ["a"]), **ROLES, out="other", fails="as a workbook")


def test_an_empty_output_in_the_last_row_is_no_total(run):
    write_lines(Path("a.csv"), ["source,output,rating", "Hi,,0"])
    said = run("import", "a.csv", **ROLES, out="log").stderr
    assert "--y is empty in 1 row, first in a.csv, line 2" in said
    assert stored(["x", "y", "reward"]) == [("Hi", "", 0)]


@pytest.mark.parametrize(
    ("rows", "ratings", "key"),
    [
        (["1", "2"], ["2.0"], ["k"]),
        (["1.0", "2.0"], ["2"], ["k"]),
        (["1.1", "1.10"], ["1.10"], ["k"]),
        (["a|b,1", "a,2"], ["a,2.0"], ["k", "turn"]),
    ],
)
def test_ids_join_as_pandas_writes_them(run, rows, ratings, key):
    write_lines(Path("a.csv"), [",".join([*key, "x", "y"]), *(f"{row},s,t" for row in rows)])
    write_lines(Path("b.csv"), [",".join([*key, "r"]), *(f"{row},1" for row in ratings)])
    ids = [word for column in key for word in ("--id", column)]
    run("import", "a.csv", *ids, x="x", y="y", out="log")
    run("import", "b.csv", *ids, reward="r", out="log")
    assert stored(["reward"]) == [(None,), (1,)]


@pytest.mark.parametrize(
    ("condition", "early", "late"),
    [
        ("t>=2026-03-02T12:00:00", "2026-03-02 08:15:00", "2026-03-02 12:30:00"),
        ("t>=2026-03-02T12:00:00Z", "2026-03-02T13:15:00+05:00", "2026-03-02T07:30:00-05:00"),
        ("t>=2026-03-02", "1772409599", "1772409600000"),
        ("t>=2026-03-14", "13 Mar 2026", "14.03.2026"),
        ("t=2026-03-02", "2026-03-01 23:59", "2026/03/02 10:00"),
        ("t=2026-03-02", "latest", "2026-03-02"),
        ("t=1.10", "1.1", "1.10"),
    ],
)
def test_where_compares_times_as_times(run, condition, early, late):
    write_lines(Path("a.csv"), ["x,y,t", f"early,y,{early}", f"late,y,{late}"])
    run("import", "a.csv", x="x", y="y", where=condition, out="log")
    assert stored("x") == [("late",)]


@pytest.mark.parametrize(
    ("cell", "cause"), [("01/02/2026", "day or the month"), ("12", "not a date")]
)
def test_a_date_that_would_have_to_be_guessed_is_refused(run, cell, cause):
    write_lines(Path("a.csv"), ["x,y,t", f"a,b,{cell}"])
    run("import", "a.csv", x="x", y="y", where="t>2026-01-15", out="log", fails=cause)


def test_versions_and_namibia_stay_texts_and_numbers_numbers(run):
    kept = [word for name in ("v", "country", "p", "late") for word in ("--keep", name)]
    for day in (["1.1,NA,0.50,NA", "1.10,NA,0.25,NA"], ["1.2,DE,NA,3"]):
        write_lines(Path("a.csv"), ["x,y,v,country,p,late", *(f"a,b,{row}" for row in day)])
        run("import", "a.csv", *kept, x="x", y="y", out="log")
    expected = [("1.1", "NA", 0.5, None), ("1.10", "NA", 0.25, None), ("1.2", "DE", None, 3)]
    assert stored(["v", "country", "p", "late"]) == expected


@pytest.mark.parametrize(
    ("cell", "words", "reward"),
    [
        ("true", ["--reward-range", 1, 0], 0),
        ("2.0", ["--reward-map", "1=0,2=0.3"], 0.3),
        ("none", ["--reward-map", "minor=0.5,none=unrated"], None),
    ],
)
def test_no_option_for_ratings_is_ignored(run, cell, words, reward):
    write_lines(Path("a.csv"), ["source,output,rating", f"a,b,{cell}"])
    run("import", "a.csv", *words, **ROLES, out="log")
    assert stored(["reward"]) == [(reward,)]


def test_a_label_that_might_mean_no_rating_must_be_mapped(run):
    write_lines(Path("a.csv"), ["source,output,rating", "a,b,none"])
    run("import", "a.csv", **ROLES, reward_map="minor=0.5", out="log", fails="add none=unrated")


def test_options_for_ratings_that_cannot_apply_are_refused(run):
    write_lines(Path("a.csv"), ["source,output,rating", "a,b,80%"])
    stars = ["--reward-range", 1, 5, "--clip-rewards"]
    run("import", "a.csv", *stars, **ROLES, out="log", fails="is a percentage")
    run("import", "a.csv", reward_map="a=1,A=0", **ROLES, out="log", fails="two values")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf_16_is_named(run, encoding):
    Path("a.csv").write_bytes(b"source,output,rating\na,b,1\n".decode().encode(encoding))
    run("import", "a.csv", **ROLES, out="log", fails="--encoding")
    run("import", "a.csv", **ROLES, encoding=encoding, out="log")
    assert stored("x") == [("a",)]


def test_a_log_that_was_filtered_in_pandas_keeps_its_lists(run, logs):
    frame = pd.read_parquet(logs["stochastic"])[::3].reset_index(drop=True)
    frame.to_parquet("a.parquet")
    roles = {name: name for name in ("id", "x", "y", "reward", "log_propensity")}
    run("import", "a.parquet", **roles, out="log")
    pd.testing.assert_frame_equal(pd.read_parquet("log"), frame)


def test_a_conversation_is_stored_and_read_back_as_turns(run):
    talk = [*chat("Open", "Akte"), *chat("Again.", "Datei")[1:]]
    frame = pd.DataFrame({"talk": [json.dumps(talk), json.dumps(chat("Close", "Zu")[1:])]})
    frame.to_csv("a.csv")
    run("import", "a.csv", x="talk", y="talk", out="log")
    first, second = next(Log("log").all_rows()).inputs
    assert first.text == "User: Open\n\nAssistant: Akte\n\nUser: Again."
    assert [turn.role for turn in first.turns] == ["system", "user", "assistant", "user"]
    assert (second.text, second.turns) == ("Close", ())
    pd.read_parquet("log").to_parquet("a.parquet")
    run("import", "a.parquet", x="x", y="y", out="copy")
    assert next(Log("copy").all_rows()).inputs == [first, second]
    write_lines(Path("b.jsonl"), ['{"x": "a", "y": "b"}', '{"x": "a", "y": {"de": "b"}}'])
    run("import", "b.jsonl", x="x", y="y", out="log", fails="line 2: 'y' is refused")


def test_thoughts_leave_corrections_and_pairs_too(run):
    row = {"x": "a", "y": "<think>T</think>b", "edit": "<think>T</think>c", "other": "T</think>d"}
    write_lines(Path("a.jsonl"), [json.dumps(row | {"spans": [{"start": 0, "end": 1}]})])
    roles = {"x": "x", "y": "y", "correction": "edit", "chosen": "other", "rejected": "y"}
    run("import", "a.jsonl", **roles, spans="spans", out="log", fails="may or may not count")
    run("import", "a.jsonl", **roles, out="log")
    assert stored(["y", "cfl_correction"]) == [("b", "c")]
    assert pd.read_parquet("log")["cfl_preferences"][0][0]["chosen"] == "d"


@pytest.mark.parametrize(
    ("start", "quote", "place"),
    [
        (7, "Rat", 7),
        (9, "Rat", 7),
        (13, "Rat", 7),
        (5, "Rat", 3),
        (0, "Rat\\nx", 7),
        (0, "Rat", None),
    ],
)
def test_a_spans_own_text_decides_its_place(run, start, quote, place):
    spans = [{"start": start, "end": start + 3, "text": quote}]
    write_lines(Path("a.jsonl"), [json.dumps({"x": "a", "y": "🙏🙏 Rat Rat\nx", "spans": spans})])
    fails = "quotes 'Rat'" if place is None else None
    run("import", "a.jsonl", x="x", y="y", spans="spans", out="log", fails=fails)
    assert fails or pd.read_parquet("log")["cfl_spans"][0][0]["start"] == place


def test_an_arenas_winner_says_whether_it_is_a_tie(run):
    winners = ["model_a", "tie (bothbad)", "both_bad", "Tie"]
    write_lines(Path("a.csv"), ["x,a,b,winner", *(f"x,a,b,{winner}" for winner in winners)])
    run("import", "a.csv", x="x", chosen="a", rejected="b", tie="winner", out="log")
    ties = [pairs[0]["tie"] for pairs in pd.read_parquet("log")["cfl_preferences"]]
    assert ties == [False, True, True, True]


def test_an_apostrophe_that_guards_a_spreadsheet_is_left_out(run):
    cells = {
        "'-20 % sur l'offre": "-20 % sur l'offre",
        "'= 5 \\| x'": "= 5 | x",
        "'%s' not found": "'%s' not found",
        "'--verbose'": "'--verbose'",
        "'Tis": "'Tis",
    }
    write_lines(Path("a.csv"), ["source,output,rating", *(f"x,{cell},'-1" for cell in cells)])
    said = run("import", "a.csv", "--reward-range", -1, 1, **ROLES, out="log")
    assert stored(["y", "reward"]) == [(text, 0) for text in cells.values()]
    assert "In 7 cells" in said.stderr
    write_lines(Path("b.jsonl"), [json.dumps({"x": "x", "y": "%s", "edit": "'%s'"})])
    run("import", "b.jsonl", x="x", y="y", correction="edit", out="edited")
    assert stored(["cfl_correction"], "edited") == [("%s",)]


def test_a_spreadsheets_error_is_no_text(run):
    frame = pd.DataFrame({"source": ["a", "b"], "output": ["c", "#NAME?"], "rating": ["#N/A", 1]})
    frame.to_excel("a.xlsx", index=False)
    run("import", "a.xlsx", **ROLES, out="log", fails="row 3: 'output' holds the error #NAME?")
    frame[:1].to_excel("b.xlsx", index=False)
    run("import", "b.xlsx", **ROLES, out="log")
    assert stored(["y", "reward"]) == [("c", None)]
    frame.to_csv("a.csv", index=False)
    assert "line 3 has #NAME?" in run("import", "a.csv", **ROLES, out="csv").stderr


def test_a_row_of_units_and_digits_of_other_scripts(run):
    rows = [",,(1-5),ms", "a,b,５,１２．５", "c,d,٣,۴۰"]
    write_lines(Path("a.csv"), ["source,output,rating,latency", *rows])
    said = run("import", "a.csv", "--reward-range", 1, 5, **ROLES, keep="latency", out="log")
    assert stored(["x", "reward", "latency"]) == [("a", 1, 12.5), ("c", 0.5, 40)]
    assert "line 2 has no texts" in said.stderr


@pytest.mark.parametrize("reward", ["avg(votes[].value)", "votes[].value | avg(@)"])
def test_a_path_may_take_a_mean_of_decimals(run, reward):
    rows = [{"votes": [{"value": 0.25}, {"value": 0.75}]}, {"votes": []}, {}]
    Path("a.json").write_text(json.dumps([row | {"x": "a", "y": "b"} for row in rows]))
    run("import", "a.json", x="x", y="y", reward=reward, out="log")
    assert stored(["reward"]) == [(0.5,), (None,), (None,)]
