"""Lists and DataFrames in, and tables out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.toy import write_lines

import cfl


def test_a_dataframe_imports_as_its_file_does(run):
    frame = pd.DataFrame(
        {
            "id": [1.0, 2.0, 3.0],
            "Source": ["NA", "two\nlines", "007"],
            "data": [{"text": "a"}, {"text": "b"}, {"text": "c"}],
            "stars": pd.array([5, None, 1], "Int64"),
            "spans": [np.array([{"start": 0, "end": 1}]), None, []],
        }
    )
    frame.to_json("rows.jsonl", orient="records", lines=True)
    roles = {"id": "id", "x": "source", "y": "data.text", "reward": "stars", "spans": "spans"}
    for files, out in [(frame.set_index("id"), "memory"), ("rows.jsonl", "file")]:
        cfl.import_log(cfl.ImportSettings(files=files, **roles, reward_range=(1, 5), out=out))
    pd.testing.assert_frame_equal(pd.read_parquet("memory"), pd.read_parquet("file"))
    with pytest.raises(cfl.CflError, match="the DataFrame, row 0: the reward 5 is outside"):
        cfl.import_log(cfl.ImportSettings(files=frame, **roles, out="wrong"))


@pytest.mark.parametrize("form", [list, pd.Series, np.array, pd.DataFrame])
def test_lists_of_texts_log_as_their_files_do(run, toy, form):
    texts = {name: form(path.read_text().splitlines()) for name, path in toy.test.items()}
    for inputs, out in [(texts, "memory"), (toy.test, "file")]:
        cfl.log(cfl.LogSettings(**inputs, out=out))
    pd.testing.assert_frame_equal(pd.read_parquet("memory"), pd.read_parquet("file"))


def test_engines_and_outputs_may_be_lists_and_a_line_break_stays(run):
    sources, good, bad = ["a\nb", "c"], ["un deux trois quatre", "cinq"], ["x", "y"]
    cfl.log(cfl.LogSettings(source=sources, systems={"good": good, "bad": bad}, out="log"))
    assert pd.read_parquet("log")[["x", "y"]].to_dict("list") == {"x": sources, "y": good}
    comparison = cfl.compare(
        cfl.CompareSettings(policies=[bad, good], source=sources, reference=good)
    )
    assert comparison.to_frame()["bleu.value"].tolist() == pytest.approx([0, 100])
    with pytest.raises(cfl.CflError, match="Item 1 of the list given as source is nan"):
        cfl.LogSettings(source=["a", np.nan], out="other")
    with pytest.raises(cfl.CflError, match="given as source has 2 lines"):
        cfl.compare(cfl.CompareSettings(policies=[good], source=sources, reference=["a", "b", "c"]))


def test_a_list_of_file_names_still_names_files(toy):
    files = [str(toy.test["reference"])] * 2
    assert cfl.LogSettings(reference=files, out="log").reference == tuple(files)


def test_a_list_of_sources_is_texts_whatever_files_exist(run):
    write_lines(Path("Help"), ["one", "two"])
    lists = {"source": ["Help"], "reference": ["Help"], "systems": {"a": ["Help"]}}
    cfl.log(cfl.LogSettings(**lists, out="log"))
    assert pd.read_parquet("log")[["x", "y", "reward"]].to_numpy().tolist() == [["Help", "Help", 1]]
    with pytest.raises(cfl.CflError, match="could be texts or files"):
        cfl.CompareSettings(policies="log", source=["a", "b"], reference=["Help", "Help"])


def test_results_show_as_tables_with_their_text_escaped(run, logs):
    judged = cfl.evaluate(
        cfl.EvaluateSettings(logs=logs["stochastic"], policy=logs["deterministic"])
    )
    frame, shown = judged.to_frame().set_index("estimate"), judged._repr_html_()
    assert frame.loc["dr", "gain.low"] == judged.differences["dr"].low
    assert (f"Verdict: {judged.verdict}" in shown, "</table>" in shown) == (True, True)
    rows = pd.DataFrame({"x": ["a"], "y": ["b"], "<img>": ["c"]})
    cfl.import_log(cfl.ImportSettings(files=rows, x="x", y="y", keep="<img>", out="log"))
    described = cfl.inspect_log(cfl.InspectSettings(log="log"))
    assert described.to_frame()["rows"].tolist() == [1]
    assert "&lt;img&gt; (text)" in described._repr_html_()
