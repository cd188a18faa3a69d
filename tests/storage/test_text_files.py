import pytest
from support.toy import write_lines

from cfl import CflError
from cfl.storage.text_files import MAX_LINE_CHARACTERS, iter_lines


def test_unusual_line_separators_keep_lines_aligned(tmp_path):
    lines = ["a\u2028b", "", "c\u0085d\x0ce\rf", "NA"]
    assert list(iter_lines(write_lines(tmp_path / "text[1]", lines))) == lines


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("é\n".encode("latin-1"), "not UTF-8"),
        ("a\n".encode("utf-16-le"), "NUL"),
        (b"a\rb\r", "lone CR"),
        (b"a\n" + b"b" * (MAX_LINE_CHARACTERS + 1), "line 2: longer than the limit"),
    ],
    ids=["latin-1", "utf-16", "cr", "long"],
)
def test_unreadable_text_is_refused(tmp_path, data, cause):
    (path := tmp_path / "text").write_bytes(data)
    with pytest.raises(CflError, match=cause):
        list(iter_lines(path))
