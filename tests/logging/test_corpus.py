import pytest
from support.toy import write_lines

from cfl import CflError
from cfl.logging.corpus import Corpus


def corpus(folder, sources, references, ids):
    return Corpus(
        write_lines(folder / "src", sources),
        write_lines(folder / "ref", references),
        write_lines(folder / "nbest", [f"{i} ||| y{i} ||| f= 1 ||| 1" for i in ids]),
    )


@pytest.mark.parametrize(
    ("sources", "references", "ids", "cause"),
    [
        ("abc", "ab", [0, 1, 2], "src has 3 lines, .*ref has 2 lines"),
        ("ab", "abcd", [0, 1], "src has 2 lines, .*ref has 4 lines"),
        ("abc", "abc", [0, 1], "src has 3 lines, .*nbest has 2 lists"),
        ("ab", "ab", [0, 1, 2, 2], "src has 2 lines, .*nbest has 3 lists"),
        ("ab", "ab", [1, 2], "no list with id 0"),
        ("abc", "abc", [0, 2], "no list with id 1"),
    ],
)
def test_unaligned_files_are_refused_with_both_counts(tmp_path, sources, references, ids, cause):
    with pytest.raises(CflError, match=cause):
        corpus(tmp_path, sources, references, ids).read()


def test_an_empty_source_needs_no_list(tmp_path):
    inputs, _ = corpus(tmp_path, ["a", "", "c", ""], "wxyz", [0, 2]).read()
    assert [item.candidates[0].text for item in inputs] == ["y0", "", "y2", ""]
