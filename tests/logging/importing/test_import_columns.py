"""The quick ways of reading whole columns must say what the plain ways say of each cell."""

import csv
import io
import math
import subprocess
import sys
from functools import partial
from random import Random

import pandas as pd
import pyarrow as pa
import pytest

import cfl
from cfl.logging.importing import cells, columnwise, merging
from cfl.logging.importing.kept import KeptColumn
from cfl.logging.readers import delimited, regular_csv
from cfl.logging.readers.protocol import Block, Dialect
from cfl.logging.store import Log

PIECES = ["a", "b", "é", " ", "", ",", ";", "\t", '"', "\n", "\r\n", "\u00a0", "x", "\ufeff"]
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


def untidy_table(random):
    delimiter, rows = random.choice(",;\t"), [["x", "y"]]
    for _ in range(random.randint(1, 12)):
        row = ["".join(random.choices(PIECES, k=random.randint(0, 3))) for _ in "xy"]
        rows.append(random.choice([row] * 8 + [["x", "y"], ["", " "], []]))
    text = io.StringIO()
    ending = random.choice(["\n", "\r\n"])
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows(rows)
    place, slip = (
        random.randint(4, len(text.getvalue())),
        random.choice(['"', "\r", "\0", *[""] * 6]),
    )
    spoiled = text.getvalue()[:place] + slip + text.getvalue()[place:]
    return spoiled.removesuffix(random.choice(["", ending])), delimiter


def test_arrow_reads_a_file_as_the_strict_parser_does(tmp_path, monkeypatch):
    random, path, blocks = Random(0), tmp_path / "in.csv", []

    def rows(dialect):
        found = []
        for item in delimited.read(path, ["y", "x"], dialect).rows:
            if isinstance(item, Block):
                blocks.append(item)
                columns = zip(*(column.to_pylist() for column in item.columns), strict=True)
                found += zip(item.numbers.tolist(), map(list, columns), strict=True)
            else:
                found.append((int(item[0]), item[1]))
        return found

    for _ in range(400):
        text, delimiter = untidy_table(random)
        path.write_bytes(text.encode())
        read = partial(rows, Dialect(delimiter=delimiter, quoting=random.random() < 0.8))
        with monkeypatch.context() as patch:
            patch.setattr(delimited, "columns_of", lambda *_: None)
            expected = outcome(read)
        with monkeypatch.context() as patch:
            patch.setattr(regular_csv, "STRETCH_CHARACTERS", random.choice([3, 20, 1000]))
            assert outcome(read) == expected, text
    assert len(blocks) > 300


@pytest.mark.parametrize(
    ("whole", "single"),
    [
        (columnwise.texts, cells.as_text),
        (lambda column: columnwise.ids([column]), cells.as_id),
        (partial(columnwise.messages, role="user"), partial(cells.as_message, role="user")),
        (columnwise.measures, partial(cells.as_measure, decimal_comma=True)),
        *(
            (partial(columnwise.rewards, scale=s, decimal_comma=False), lambda c, s=s: s(c, False))
            for s in SCALES
        ),
        *(
            (
                partial(columnwise.log_propensities, is_logarithm=is_logarithm, shown=None),
                partial(cells.as_log_propensity, is_logarithm=is_logarithm),
            )
            for is_logarithm in (False, True)
        ),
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


@pytest.mark.parametrize("cell", [cell for cell in CELLS if cell])
def test_an_ordinary_number_has_the_form_that_it_would_have_alone(cell):
    whole, single = KeptColumn("n"), KeptColumn("n")
    whole.add(pa.array([cell, None]), False)
    single._add_form(cell.strip(), False)
    assert whole.seen == single.seen


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_threads_keep_the_rows_in_order_and_the_shards_even(tmp_path, monkeypatch, name):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(regular_csv, "STRETCH_CHARACTERS", 100)
    monkeypatch.setattr("cfl.logging.readers.parquet.BATCH_ROWS", 7)
    monkeypatch.setattr(merging, "SHARD_ROWS", 40)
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
