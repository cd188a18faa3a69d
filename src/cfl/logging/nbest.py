"""N-best files of Moses, Marian and cdec."""

import html
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import TypeVar

from cfl.errors import CflError
from cfl.records import Candidate, Location
from cfl.runtime.progress import chunks
from cfl.storage.text_files import iter_lines

T = TypeVar("T")
SEPARATOR = "|||"
MAX_CANDIDATES = 10_000
LINES_AT_ONCE = 256
SUBWORD_JOINT = re.compile(r"(?<=\S)@@(?: |$)")
WORD_START = "\u2581"
# Moses's report of a phrase's source span, its factors of an unknown word, and end tokens.
DECODER_MARK = re.compile(r"(?<!\S)(\|\d+-\d+(,[^|]*)?\||</s>$)(?: |$)|(\|UNK){1,20}(?!\S)")
# The last four are also ordinary HTML, so they count only as tokens of their own.
ESCAPE = re.compile(r"&(apos|#124|#91|#93);|(?<!\S)&(quot|amp|lt|gt);(?!\S)")
LINE_FORM = "ID ||| TEXT ||| FEATURES ||| SCORE"


NumberedLines = list[tuple[int, str]]


def lines_by_sentence(path: Location) -> Iterator[tuple[int, NumberedLines]]:
    """Yield each sentence's id with its lines, in the file's order. `parse_lists` does the rest."""
    current, start, lines = -1, "\n", NumberedLines()
    for number, line in enumerate(iter_lines(path), 1):
        if not line.startswith(start):
            if not line.strip():
                continue
            sentence = _parsed(path, number, line, _sentence_id)
            if sentence < current:
                raise CflError(
                    f"{path}, line {number}: id {sentence} comes after id {current}. "
                    "Sort the file by id, keeping each list's order: sort -s -n -k1,1"
                )
            if sentence > current and lines:
                yield current, lines
                lines = []
            current, start = sentence, line[: line.index(SEPARATOR) + 1]
        lines.append((number, line))
        if len(lines) > MAX_CANDIDATES:
            raise CflError(
                f"{path}, line {number}: id {current} has more than the limit of "
                f"{MAX_CANDIDATES:,} candidates."
            )
    if not lines:
        raise CflError(f"{path} holds no candidates. Expected lines of {LINE_FORM}.")
    yield current, lines


def parse_lists(path: Location, lists: Sequence[NumberedLines]) -> list[list[Candidate]]:
    entries: list[tuple[int, Candidate]] = []
    for block in chunks(chain.from_iterable(lists), LINES_AT_ONCE):
        try:
            entries += parse_by_columns([line for _, line in block])
        except ValueError:
            entries += [_parsed(path, number, line, parse_line) for number, line in block]
    candidates = map(itemgetter(1), entries)
    return [list(islice(candidates, len(lines))) for lines in lists]


def _sentence_id(line: str) -> int:
    start, separator, _ = line.partition(SEPARATOR)
    # Otherwise the whole line's parser says what is wrong.
    return int(start) if separator and start.strip().isdecimal() else parse_line(line)[0]


def _parsed(path: Location, number: int, line: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(line)
    except ValueError as error:
        raise CflError(f"{path}, line {number}: {error}. Expected {LINE_FORM}.") from None


def parse_by_columns(lines: Sequence[str]) -> list[tuple[int, Candidate]]:
    """Give what `parse_line` would, but faster. Raises ValueError unless all lines are alike."""
    fields = (line.split(SEPARATOR) for line in lines)
    ids, texts, feature_fields, score_fields, *_ = zip(*fields, strict=True)
    tokens = (field.replace("=", "= ").split() for field in feature_fields)
    values: dict[int, list[float]] = {}
    layout = []
    for index, column in enumerate(zip(*tokens, strict=True)):
        if column[0][-1] not in "=:":
            values[index] = list(map(float, column))
            layout.append(str(index))
        elif len(set(column)) == 1:
            layout.append(column[0])
        else:
            raise ValueError("the lines have different features")
    # The layout is the first line with indices for its values, so it gives each name's column.
    indices = _parse_features(" ".join(layout))
    scores = list(map(float, score_fields))
    if not (
        all(map(str.isdecimal, map(str.strip, ids)))
        and all(math.isfinite(sum(numbers)) for numbers in (scores, *values.values()))
        and indices.keys() == _parse_features(feature_fields[0]).keys()
    ):
        raise ValueError("the lines are not alike")
    columns = [values[int(column_index)] for column_index in indices.values()]
    rows = zip(*columns, strict=True) if columns else [()] * len(lines)
    # dict(zip(names, row)) for each row, without the cost of a loop in Python.
    features = map(dict, map(zip, repeat(list(indices)), rows))
    clean_texts = map(without_marks, map(str.strip, texts))
    return list(zip(map(int, ids), map(Candidate, clean_texts, scores, features), strict=True))


def parse_line(line: str) -> tuple[int, Candidate]:
    """Give a line's sentence id and its candidate. Faults are raised as ValueError."""
    fields = [field.strip() for field in line.split(SEPARATOR)]
    if len(fields) < 4:
        raise ValueError(f"{len(fields)} fields where at least 4 are needed")
    if not fields[0].isdecimal():
        raise ValueError(f"the id {fields[0][:40]!r} is not a whole number")
    # Marian puts alignments and word scores before the features, and Moses more after the score.
    score_at = next((i for i in range(3, len(fields)) if _is_number(fields[i])), None)
    if score_at is None:
        raise ValueError(f"the score {fields[-1][:40]!r} is not a number")
    if not all(map(_is_marian_extra, fields[2 : score_at - 1])):
        raise ValueError(f"a field too many; the text may not hold {SEPARATOR}")
    features = _parse_features(fields[score_at - 1])
    return int(fields[0]), Candidate(without_marks(fields[1]), _finite(fields[score_at]), features)


def without_marks(text: str) -> str:
    """Undo what tokenisers and decoders add, which a reader of the output never sees."""
    if "|" in text or "</s>" in text:
        text = DECODER_MARK.sub("", text).rstrip()
    if text.startswith(WORD_START):
        text = text.replace(" ", "").replace(WORD_START, " ").strip()
    if "@" in text:
        text = SUBWORD_JOINT.sub("", text).replace(" @-@ ", "-")
    return ESCAPE.sub(lambda match: html.unescape(match[0]), text) if "&" in text else text


def _is_marian_extra(field: str) -> bool:
    return field.startswith("WordScores=") or re.fullmatch(r"[-+.,e\d\s]*", field) is not None


def _parse_features(field: str) -> dict[str, float]:
    """Read `lm: -4 -3`, `lm= -4 -3` and `lm=-4` alike."""
    groups: dict[str, list[float]] = {}
    label = "feature"
    for token in field.split():
        if token[-1] in "=:":
            label = token[:-1]
        else:
            name, equals, value = token.rpartition("=")
            label = name if equals else label
            groups.setdefault(label, []).append(_finite(value))
    return {
        name: value
        for label, values in groups.items()
        if label != "WordScores"
        for name, value in zip(_names(label, len(values)), values, strict=True)
    }


@lru_cache(maxsize=4096)
def _names(label: str, count: int) -> list[str]:
    return [label] if count == 1 else [f"{label}_{index}" for index in range(count)]


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _finite(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{text[:40]!r} is not a finite number")
    return value
