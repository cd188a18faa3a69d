"""CSV files against Python's own parser, in blocks of every size."""

import csv
import io
from random import Random

import pytest

from cfl.errors import CflError
from cfl.logging.readers import delimited
from cfl.logging.readers.protocol import Dialect

FRAGMENTS = ["a", "é", " ", "", ",", ";", "§", "\t", '"', "\n", "\r\n", "\r", "\u00a0", "\ufeff"]


@pytest.fixture
def read(tmp_path):
    """Return (line, x, y) for each row of a file with this text."""

    def rows_of(text, **dialect):
        path = tmp_path / "in.csv"
        path.write_bytes(text.encode())
        rows = []
        for block in delimited.read(path, ["x", "y"], Dialect(**dialect)).rows:
            columns = [column.to_pylist() for column in block.columns]
            rows += zip(block.numbers.tolist(), *columns, strict=True)
        return rows

    return rows_of


def untidy_table(random, delimiter, is_padded):
    """Return a file with empty, short and long rows, and perhaps one stray character."""
    text = io.StringIO()
    ending = random.choice(["\n", "\r\n", "\r"])
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\r\n")
    for _ in range(random.randint(1, 12)):
        row = ["".join(random.choices(FRAGMENTS, k=random.randint(0, 3))) for _ in "xy"]
        writer.writerow(random.choice([row] * 8 + [["", " "], [], [" "], [*row, "", " "]]))
    body = text.getvalue().replace("\r\n", ending)
    if is_padded:
        body = body.replace(delimiter, delimiter + " ")
    place = random.randint(0, len(body))
    body = body[:place] + random.choice(['"', "\r", "", "", "", ""]) + body[place:]
    return f"x{delimiter}{' ' if is_padded else ''}y\n" + body.removesuffix(
        random.choice(["", ending])
    )


def rows_by_python(text, **dialect):
    """Return the rows, and the lines that have the wrong width or a bad quote."""
    reader = csv.reader(io.StringIO(text, newline=""), strict=True, **dialect)
    rows, bad_lines, line = [], [], 1
    try:
        for cells in reader:
            if line > 1 and "".join(cells).strip():
                rows.append((line, *cells[:2]))
                if len(cells) < 2 or "".join(cells[2:]).strip():
                    bad_lines.append(line)
            line = reader.line_num + 1
    except csv.Error:
        bad_lines.append(line)
    return rows, bad_lines


@pytest.mark.parametrize("block_characters", [3, 20, 1000])
def test_rows_and_their_lines_are_those_of_pythons_parser(read, monkeypatch, block_characters):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block_characters)
    random, refused = Random(block_characters), 0
    for _ in range(100):
        delimiter = random.choice(",;\t§")
        quoting, is_padded = random.random() < 0.8, random.random() < 0.3
        text = untidy_table(random, delimiter, is_padded)
        rows, bad_lines = rows_by_python(
            text,
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
            skipinitialspace=is_padded,
        )
        if not bad_lines:
            assert read(text, delimiter=delimiter, quoting=quoting) == rows, text
            continue
        refused += 1
        with pytest.raises(CflError, match=f"line ({bad_lines[0]}|{bad_lines[-1]}):"):
            read(text, delimiter=delimiter, quoting=quoting)
    assert 10 < refused < 60


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x,y,,\na,b\nc,d,,\ne,f,,,,\n", [(2, "a", "b"), (3, "c", "d"), (4, "e", "f")]),
        ("x,y\na,b\n\ufeffx,y\nx,z\n", [(2, "a", "b"), (4, "x", "z")]),
        ('x, y\n a, "b,  c"\n', [(2, "a", "b,  c")]),
        ('Title\n\nx|y\n"a\n\nb"|5" disk\nc|d', [(4, "a\n\nb", '5" disk'), (7, "c", "d")]),
        ("x,y" + ",z" * 600 + "\na,b" + ",1" * 600, [(2, "a", "b")]),
    ],
    ids=["ragged", "joined", "typed", "title", "wide"],
)
def test_untidy_files_keep_their_line_numbers(read, text, rows):
    assert read(text) == rows


@pytest.mark.parametrize(
    ("row", "cause"),
    [('"a"b,c', "',' expected after"), ("a,b\0", "holds a NUL"), ("a,b,,c", "4 fields")],
)
def test_an_error_below_a_field_of_several_lines_names_its_line(read, row, cause):
    with pytest.raises(CflError, match=f"line 4: {cause}"):
        read(f'x,y\n"a\nb",c\n{row}\nd,e\n')
