"""A kept value means the same in a file, in a log and in a request, whatever its column's name."""

from pathlib import Path

import pandas as pd
import pytest
from support.toy import write_lines

import cfl
from cfl.features.choice_space import Context
from cfl.features.dense import column_features
from cfl.features.lists import Lists
from cfl.policies.prompts import Decoding, prompts_for


def add(run, name, *values, **options):
    lines = [f"x,y,{name}", *(f"a,b,{value}" for value in values)]
    run("import", write_lines(Path("r.csv"), lines), x="x", y="y", keep=name, out="log", **options)


@pytest.mark.parametrize("name", ["conversion_rate", "release", "price"])
def test_values_decide_a_columns_kind_and_its_name_does_not(run, name):
    add(run, name, 0.125, 3)
    assert pd.read_parquet("log")[name].tolist() == [0.125, 3]


def test_a_version_that_comes_later_is_not_taken_for_an_earlier_one(run):
    add(run, "app", "1.1", "2")
    add(run, "app", "1.10")
    assert pd.read_parquet("log")["app"].tolist() == ["1.1", "2", "1.10"]


def test_a_name_that_would_break_pandas_is_refused(run):
    add(run, "__batch_index", 1, fails="for its own use")


def asked(*values):
    return [cfl.Input("a", [cfl.Candidate("b")], context={"field": value}) for value in values]


@pytest.mark.parametrize(
    ("learned", "served", "other"),
    [("true", True, 1), ("True", True, False), ("42", 42.0, "042"), ("42.0", 42, 4.2)],
)
def test_a_model_knows_a_text_that_it_learned_when_a_request_spells_it_otherwise(
    learned, served, other
):
    assert Context("field", learned).values(asked(served, other)).tolist() == [1, 0]


def test_a_model_reads_a_number_that_a_request_sends_as_text():
    (dense,) = column_features(Lists(asked("3.5", 3.5)), ["field"]).values()
    assert dense.tolist() == Context("field").values(asked("3.5", 3.5)).tolist() == [3.5, 3.5]


def test_a_prompt_spells_a_value_as_the_log_will():
    prompts = prompts_for(
        asked(True, "true", 3, 3.0), Decoding(template="{field} {source}"), (), False
    )
    assert [prompt.text for prompt in prompts] == ["true a", "true a", "3 a", "3 a"]
