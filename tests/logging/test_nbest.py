import gzip
import random

import pytest
from support.toy import write_lines

from cfl import Candidate, CflError
from cfl.logging.nbest import lines_by_sentence, parse_by_columns, parse_line, parse_lists


@pytest.mark.parametrize(
    ("line", "features"),
    [
        ("3||| a b  ||| d: 0 -7.5 lm: -41 ||| -1.5", {"d_0": 0, "d_1": -7.5, "lm": -41}),
        (
            "3 ||| a b ||| LM0= -4 TM0= -1 2e-1 ||| -1.5 ||| 0-0 1-1",
            {"LM0": -4, "TM0_0": -1, "TM0_1": 0.2},
        ),
        ("3 ||| a b ||| F0= -1.5 ||| -1.5", {"F0": -1.5}),
        ("3 ||| a b ||| 0-0 1-1 ||| WordScores= -1 -0.5 ||| F0= -1.5 ||| -1.5", {"F0": -1.5}),
        ("3 ||| a b ||| Cost=0.1 Rule:a=b=2 ||| -1.5", {"Cost": 0.1, "Rule:a=b": 2}),
        ("3 ||| a b |||  ||| -1.5", {}),
    ],
)
def test_each_decoders_syntax(line, features):
    assert parse_line(line) == (3, Candidate("a b", -1.5, features))


@pytest.mark.parametrize(
    ("marked", "plain"),
    [
        ("\u2581Der \u2581Kes sel \u2581ist \u2581warm . </s>", "Der Kessel ist warm."),
        ("it &apos;s |0-1| well @-@ known |2-4|", "it 's well-known"),
        ("&quot; Biarritz|UNK|UNK|UNK &quot;", '" Biarritz "'),
        ("a|b and x&amp;y in a 1-2 win", "a|b and x&amp;y in a 1-2 win"),
    ],
)
def test_marks_of_tokenisers_and_decoders_are_removed(marked, plain):
    _, entry = parse_line(f"0 ||| {marked} ||| F0= -1 WordScores= -0.5 -0.5 ||| -1")
    assert (entry.text, entry.features) == (plain, {"F0": -1})


def test_subword_joints_are_removed():
    assert parse_line("0 ||| Shar@@ if @@ x@@ ||| F0= 1 ||| 1")[1].text == "Sharif @@ x"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 ||| a", "2 fields"),
        ("x ||| a ||| f= 1 ||| 1", "the id 'x'"),
        ("1 ||| a ||| f= 1 ||| high", "the score 'high'"),
        ("1 ||| a ||| f= 1 ||| nan", "'nan' is not a finite"),
        ("1 ||| a ||| f= one ||| 1", "'one' is not a finite"),
        ("1 ||| a ||| b ||| f= 1 ||| 1", "a field too many"),
        ("0 ||| a ||| f= 1 ||| 1", "id 0 comes after id 1"),
    ],
)
def test_a_broken_line_is_named(tmp_path, line, cause):
    path = write_lines(tmp_path / "nbest", ["1 ||| a ||| f= 1 ||| 1", "", line])
    with pytest.raises(CflError, match=f"nbest, line 3: .*{cause}"):
        list(read_nbest(path))


def test_reading_by_columns_agrees_with_reading_by_lines():
    draw, agreed = random.Random(0), 0
    forms = ["a= #", "a: # #", "b=#", "#", "a=#", "WordScores= #", "c:", "d:e=f=#", "=#", ""]
    numbers = ["1", "-2.5", "3e-1"] * 20 + ["nan", "x", "1 2"]
    heads = ["7 ||| Shar@@ if |||"] * 30 + ["-7 ||| a |||", "7 ||| a ||| 0-0 |||", "7 |||"]

    def line(form):
        form = draw.choice([form] * 90 + forms) + " ||| #"
        return draw.choice(heads) + "".join(draw.choice(numbers) if c == "#" else c for c in form)

    for _ in range(1000):
        form = " ".join(draw.choices(forms, k=3))
        lines = [line(form) for _ in range(3)]
        try:
            found = parse_by_columns(lines)
        except ValueError:
            continue
        agreed += 1
        assert repr(found) == repr(list(map(parse_line, lines)))
    assert 200 < agreed < 800


def test_gzip_with_byte_order_mark_and_crlf(tmp_path):
    data = gzip.compress("\ufeff0 ||| é ||| f= 1 ||| 2\r\n\r\n".encode())
    (path := tmp_path / "lists.gz").write_bytes(data)
    assert list(read_nbest(path)) == [(0, [Candidate("é", 2, {"f": 1})])]
    path.write_bytes(data[:-12])
    with pytest.raises(CflError, match="cannot be read"):
        list(read_nbest(path))


def read_nbest(path):
    return [(id, *parse_lists(path, [lines])) for id, lines in lines_by_sentence(path)]
