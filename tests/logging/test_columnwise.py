"""Converting whole columns, which must agree with what the server makes of single values."""

import math
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cfl
from cfl.logging import cells, columnwise
from cfl.logging.importing import merger
from cfl.logging.importing.kept_kinds import KeptColumn
from cfl.logging.readers import delimited
from cfl.logging.store import Log

CELLS = [
    *(
        "0",
        "1",
        "0.5",
        ".5",
        "1.",
        "-0.0",
        "1e-3",
        "1e999",
        "5",
        "-3",
        "0,5",
        "1,234",
        "50%",
        "007",
    ),
    *("", " ", "NA", "nan", "-inf", "up", " 7 ", "7.0", "1.10", "1.1", "٣", "1\n", "1" * 16, None),
    *('[{"role": "user", "content": "hi"}]', "[a]", "\u2003id\x1f", "1.0000001", "0.123456789e-05"),
]
COLUMNS = [[cell] for cell in (*CELLS, 3, -0.0, 0.25, math.inf, math.nan, 2**62 + 1, True)]
SCALES = [
    cells.RewardScale(),
    cells.RewardScale(5, -3, None, True),
    cells.RewardScale(0, 1, {"1": 0}),
]


def outcome(work):
    try:
        return repr(work())
    except (cfl.CflError, ValueError) as error:
        return str(error)


@pytest.mark.parametrize(
    ("whole", "single"),
    [
        (columnwise.texts, cells.as_text),
        (lambda column: columnwise.ids([column]), cells.as_id),
        (
            lambda c: columnwise.sources(c, False)[0],
            lambda c: getattr(cells.as_source(c), "text", None),
        ),
        (lambda column: columnwise.outputs(column, pa.array([""])), cells.as_output),
        *(
            (partial(columnwise.rewards, scale=s, decimal_comma=False), lambda c, s=s: s(c, False))
            for s in SCALES
        ),
        (columnwise.numbers, lambda c: None if cells.is_blank(c) else cells.as_number(c, True)),
    ],
)
def test_a_column_means_what_its_cells_do(whole, single):
    for column in COLUMNS:
        found = outcome(lambda column=column: whole(pa.array(column))[0].as_py())
        assert found == outcome(partial(single, column[0])), column


def test_a_bad_cell_among_plain_and_repeated_ones_is_found():
    column = pa.array(["1", "up", "0", "up", "good", "7", "good"])
    with pytest.raises(columnwise.BadCell, match="'good'") as caught:
        columnwise.rewards(column, cells.RewardScale(), False)
    assert caught.value.row == 4


@pytest.mark.parametrize(
    ("cell", "is_logarithm", "if_shown", "if_not_shown"),
    [
        ("0,5", False, math.log(0.5), math.log(0.5)),
        ("25 %", False, math.log(0.25), math.log(0.25)),
        ("1.0000001", False, 0, 0),
        ("1e-7", True, 0, 0),
        ("0", False, "outside", -math.inf),
        ("-Inf", True, "not a finite number", -math.inf),
        ("NA", False, "empty", math.nan),
        ("0.5", True, "use --propensity", "use --propensity"),
        ("-1", False, "use --log-propensity", "use --log-propensity"),
        ("high", False, "not a number", "not a number"),
    ],
)
def test_only_a_shown_output_needs_a_propensity(cell, is_logarithm, if_shown, if_not_shown):
    column = pa.array(["-1" if is_logarithm else "1", cell])
    for was_shown, expected in ((True, if_shown), (False, if_not_shown)):
        shown = np.array([True, was_shown])
        if isinstance(expected, str):
            with pytest.raises(columnwise.BadCell, match=expected) as caught:
                columnwise.log_propensities(column, is_logarithm, shown)
            assert caught.value.row == 1
        else:
            values = columnwise.log_propensities(column, is_logarithm, shown)
            np.testing.assert_equal(values[1].as_py(), float(expected))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1", "0.125", "-3e-05", "0,5", " 7 ", "NA", None], "number"),
        (["1.10", "0.50"], "number"),
        (["1.10", "1.9"], "text"),
        (["1", "007"], "text"),
        (["1", "1" * 16], "text"),
        (["NA", ""], "text"),
    ],
)
def test_a_kept_column_is_text_if_a_float_would_lose_something(values, kind):
    column = KeptColumn("n")
    column.add(pa.array(values), decimal_comma=False)
    assert column.kind_in(None) == kind


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_threads_keep_the_rows_in_order_and_the_shards_even(tmp_path, monkeypatch, name):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 100)
    monkeypatch.setattr("cfl.logging.readers.parquet.BATCH_ROWS", 7)
    monkeypatch.setattr(merger, "SHARD_ROWS", 40)
    frame = pd.DataFrame({"x": [f"s{row}" for row in range(130)], "y": "a\nb", "r": 1})
    getattr(frame, f"to_{name[3:]}")(path := tmp_path / name)
    cfl.import_log(cfl.ImportSettings(files=path, x="x", y="y", reward="r", out=tmp_path / "log"))
    rows = pd.read_parquet(tmp_path / "log")
    assert rows["x"].tolist() == frame["x"].tolist()
    assert rows["id"].iloc[-1].split("-")[1] == {"in.csv": "260", "in.parquet": "130"}[name]
    assert [shard.rows for shard in Log(tmp_path / "log").manifest.shards] == [40, 40, 40, 10]


def test_import_and_inspect_do_without_pytorch(tmp_path):
    (tmp_path / "in.csv").write_text("x,y,r\na,b,1\n")
    script = """
import sys
from cfl.cli.main import main
for words in ("import in.csv --x x --y y --reward r --out log", "inspect log"):
    main(words.split(), standalone_mode=False)
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
