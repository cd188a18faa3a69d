"""What one value means: a text, an id, a flag, a number or a rating.

The importer and the server share these functions. They raise ValueError for a bad value.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from cfl.chats.conversations import answer_in, chat_in, turns_in
from cfl.chats.thoughts import without_thoughts
from cfl.errors import CflError
from cfl.logging.schema import WHOLE_FLOAT
from cfl.records import Input
from cfl.storage.text_files import MAX_LINE_CHARACTERS
from cfl.texts import plain_digits

NUMBER = re.compile(r"[-+]?(\d+(?:[.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
# 1,234 is a little over one to some writers, and over a thousand to others.
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"})
# Among labels, these may be a rating, such as a severity of none.
MAYBE_LABELS = frozenset({"none", "-"})
UNRATED = "unrated"
THUMBS_UP = frozenset({"true", "yes", "up", "thumbs up", "thumbs_up", "like", "👍"})
THUMBS_DOWN = frozenset({"false", "no", "down", "thumbs down", "thumbs_down", "dislike", "👎"})
# The commas of --reward-map that end an entry. Others belong to a label or a number.
BETWEEN_ENTRIES = re.compile(rf"(?:(?<=\d)|(?<=={UNRATED})),(?=[^=]*=)", re.IGNORECASE)
FLAGS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "x", "shown"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n"), False),
}
JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)


def is_blank(cell: Any) -> bool:
    """Say whether a cell is None, NaN, empty, or a word such as NA that stands for no value."""
    if isinstance(cell, str):
        return cell.strip().lower() in NO_VALUE
    return cell is None or cell != cell


def as_text(cell: Any) -> str | None:
    """Return any cell but None as a text that a log can store. Lists and objects become JSON."""
    if cell is None:
        return None
    if isinstance(cell, str):
        text = cell
    elif isinstance(cell, bytes):
        text = cell.decode()
    elif isinstance(cell, bool | list | dict):
        text = JSON_ENCODER.encode(cell)
    else:
        text = str(cell)
    _check_storable(text)
    return text


def _check_storable(text: str) -> None:
    if len(text) > MAX_LINE_CHARACTERS:
        raise ValueError(f"a field is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
    if not text.isascii():
        # JSON can spell half of a surrogate pair, which no file can store.
        text.encode()


def as_id(*cells: Any) -> str:
    """Return the id that one or more cells make. The parts of a longer key are joined by bars."""
    parts = []
    for cell in cells:
        if isinstance(cell, float) and cell.is_integer():
            cell = int(cell)
        parts.append(_without_point_zero((as_text(cell) or "").strip()))
    if not all(parts):
        raise ValueError("the id is empty")
    if len(parts) == 1:
        return parts[0]
    return "|".join(part.replace("\\", "\\\\").replace("|", "\\|") for part in parts)


def _without_point_zero(text: str) -> str:
    """A table with gaps stores whole numbers as floats."""
    return re.sub(WHOLE_FLOAT, r"\1", text) if text.endswith(".0") else text


def as_source(cell: Any, holds_answer: bool = False) -> Input | None:
    """Return a cell's text or its conversation, or None for None.

    With `holds_answer`, the row's output is read from the same cell.
    """
    if (chat := chat_in(cell)) is None:
        text = as_text(cell)
        return None if text is None else Input(text)
    turns = turns_in(chat, holds_answer)
    _check_storable("".join(turn.text for turn in turns))
    return Input.from_turns(turns)


def as_output(cell: Any, source: str | None = None) -> str | None:
    """Return a cell's text or the assistant's last answer, without thoughts, or None for None."""
    chat = chat_in(cell)
    text = as_text(cell if chat is None else answer_in(chat))
    if text is None:
        return None
    answer = without_thoughts(text, source or "")
    if not answer.strip() and (chat is not None or answer != text):
        raise ValueError("the answer is empty, or nothing but thoughts")
    return answer


def as_optional_output(cell: Any) -> str | None:
    """Return an output with any thoughts, or None if it is empty or NaN. NA is an output."""
    if cell != cell or cell in ([], {}):
        return None
    chat = chat_in(cell)
    text = as_text(cell if chat is None else answer_in(chat))
    return text if text and text.strip() else None


def as_flag(cell: Any, question: str, words: Mapping[str, bool] = FLAGS) -> bool:
    """Read a yes or a no, where a blank is no. An error says that it leaves `question` open."""
    if isinstance(cell, bool):
        return cell
    word = plain_digits(as_text(cell) or "").casefold()
    if NUMBER.fullmatch(word):
        word = f"{as_number(word, decimal_comma=True):g}"
    word = word.replace("_", " ")
    if word not in words and not is_blank(cell):
        raise ValueError(f"{word[:40]!r} does not say whether {question}. Use 1 and 0")
    return words.get(word, False)


def as_number(cell: Any, decimal_comma: bool = False) -> float:
    """Read a number with a decimal point or comma. Only with `decimal_comma` is 1,234 accepted."""
    if isinstance(cell, float):
        return cell
    if isinstance(cell, int | Decimal):
        # A huge integer becomes infinite by way of Decimal, where float() would raise.
        return float(Decimal(cell))
    text = plain_digits(str(cell))
    if not NUMBER.fullmatch(text):
        raise ValueError(f"{str(cell)[:40]!r} is not a number")
    if not decimal_comma and MAYBE_THOUSANDS.fullmatch(text):
        raise ValueError(
            f"the comma in {text!r} could mark decimals or thousands. Write it with a point, or "
            "without it"
        )
    return float(text.replace(",", "."))


def is_quantity(text: str) -> bool:
    """Say whether a text is a number that loses nothing as a float, unlike 007 or a long id."""
    digits = plain_digits(text).lstrip("+-")
    is_code = re.match(r"0\d", digits) or (digits.isdecimal() and len(digits) > 15)
    return bool(NUMBER.fullmatch(digits)) and not is_code


class OutsideScale(ValueError):
    """A rating beyond the scale's ends. `fact` is the message without the importer's remedy."""

    def __init__(self, fact: str) -> None:
        remedy = "Give its scale with --reward-range WORST BEST, or add --clip-rewards"
        super().__init__(f"{fact}. {remedy}")
        self.fact = fact


@dataclass(frozen=True)
class RewardScale:
    """How the user's ratings, which may be numbers, thumbs or labels, become rewards in [0, 1]."""

    worst: float = 0.0
    best: float = 1.0
    labels: Mapping[str, float] | None = None
    clips: bool = False

    @classmethod
    def from_options(
        cls, ends: Sequence[float] | None, mapping: Sequence[str], clips: bool
    ) -> "RewardScale":
        """Make the scale that --reward-range, --reward-map and --clip-rewards describe."""
        worst, best = ends or (0.0, 1.0)
        if worst == best:
            raise CflError("--reward-range needs two different ends: the worst, then the best.")
        return cls(worst, best, _parse_reward_map(mapping) or None, clips)

    @property
    def signature(self) -> str:
        """The text by which a log's manifest remembers this scale."""
        signature = f"imported|range:{self.worst:g},{self.best:g}"
        if self.labels:
            entries = [f"{label}={rating:g}" for label, rating in sorted(self.labels.items())]
            signature += f"|map:{','.join(entries)}"
        return signature

    def rescale(self, ratings: Any) -> Any:
        """Map a rating, or an array of them, so that the worst is 0 and the best is 1."""
        # Adding 0 turns -0.0 into 0.0.
        return (ratings - self.worst) / (self.best - self.worst) + 0.0

    def __call__(self, cell: Any, decimal_comma: bool) -> float:
        """Return the reward in [0, 1] that a cell gives, or NaN for an unrated row."""
        rating = self._rating(cell, decimal_comma)
        reward = self.rescale(rating)
        if 0 <= reward <= 1 or math.isnan(rating):
            return reward
        if self.clips and math.isfinite(reward):
            return min(max(reward, 0.0), 1.0)
        raise OutsideScale(f"the reward {rating:g} is outside {self.worst:g} to {self.best:g}")

    def _rating(self, cell: Any, decimal_comma: bool) -> float:
        """Return the cell's number on the user's scale, or NaN."""
        label = _as_label(as_text(cell) or "")
        if self.labels is not None:
            if label in self.labels:
                return self.labels[label]
            if not is_blank(cell):
                raise ValueError(f"the label {label[:40]!r} is not in --reward-map")
            if label in MAYBE_LABELS:
                raise ValueError(
                    f"the label {label!r} is not in --reward-map. Give it a number, or add "
                    f"{label}={UNRATED}"
                )
        if is_blank(cell):
            return math.nan
        if label in THUMBS_UP:
            return max(self.worst, self.best)
        if label in THUMBS_DOWN:
            return min(self.worst, self.best)
        if not NUMBER.fullmatch(label.removesuffix("%").strip()):
            raise ValueError(
                f"the reward {label[:40]!r} is not a number. Map labels with --reward-map"
            )
        extent = max(abs(self.worst), abs(self.best))
        if not label.endswith("%"):
            return as_number(cell, decimal_comma or extent < 1000)
        if 1 < extent < 100:
            raise ValueError(
                f"the reward {label[:40]!r} is a percentage, and --reward-range is "
                f"{self.worst:g} to {self.best:g}"
            )
        percent = as_number(label[:-1], decimal_comma=True)
        return percent / 100 if extent <= 1 else percent


def _parse_reward_map(mapping: Sequence[str]) -> dict[str, float]:
    """Return the rating of each label, with NaN for those that mean no rating."""
    ratings: dict[str, float] = {}
    for text in mapping:
        for entry in BETWEEN_ENTRIES.split(text):
            label, equals, value = entry.rpartition("=")
            if equals and value.strip().casefold() == UNRATED:
                ratings[_as_label(label)] = math.nan
                continue
            if not equals or not NUMBER.fullmatch(value.strip()):
                raise CflError(f"--reward-map takes LABEL=NUMBER, such as poor=0, not {entry!r}.")
            rating = as_number(value, decimal_comma=True)
            if ratings.setdefault(_as_label(label), rating) != rating:
                raise CflError(f"--reward-map gives {label.strip()!r} two values.")
    return ratings


def _as_label(text: str) -> str:
    return _without_point_zero(plain_digits(text).casefold())
