"""What a cell means: a text, a number, a reward, a propensity. Faults are raised as ValueError."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from cfl.errors import CflError
from cfl.logging.schema import WHOLE_FLOAT
from cfl.storage.text_files import MAX_LINE_CHARACTERS

NUMBER = re.compile(r"[-+]?(\d+(?:[.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
# 1,234 is a little over one to some writers, and over a thousand to others.
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"})
# Among labels, these may be a rating, such as a severity of none.
MAYBE_LABELS, UNRATED = frozenset({"none", "-"}), "unrated"
APPROVAL = {
    **dict.fromkeys(("true", "yes", "up", "thumbs up", "thumbs_up", "like", "👍"), 1.0),
    **dict.fromkeys(("false", "no", "down", "thumbs down", "thumbs_down", "dislike", "👎"), 0.0),
}
BETWEEN_ENTRIES = re.compile(rf"(?:(?<=\d)|(?<=={UNRATED})),(?=[^=]*=)", re.IGNORECASE)
FLAGS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "x", "shown"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n"), False),
}
# Probabilities that were summed or rounded can pass 1 by this much.
ROUNDING = 1e-6
AS_JSON = json.JSONEncoder(ensure_ascii=False, default=str).encode


def as_text(cell: Any) -> str | None:
    if cell is None:
        return None
    if isinstance(cell, str | bytes):
        text = cell if isinstance(cell, str) else cell.decode()
    else:
        text = AS_JSON(cell) if isinstance(cell, bool | list | dict) else str(cell)
    if len(text) > MAX_LINE_CHARACTERS:
        raise ValueError(f"a field is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
    if not text.isascii():
        # JSON can spell half of a surrogate pair, which no file can store.
        text.encode()
    return text


def as_id(*cells: Any) -> str:
    """The parts of a key are joined by bars."""
    whole = (int(c) if isinstance(c, float) and c.is_integer() else c for c in cells)
    parts = [_without_point((as_text(cell) or "").strip()) for cell in whole]
    if not all(parts):
        raise ValueError("the id is empty")
    if len(parts) == 1:
        return parts[0]
    return "|".join(part.replace("\\", "\\\\").replace("|", "\\|") for part in parts)


def _without_point(text: str) -> str:
    """A table with gaps stores whole numbers as floats."""
    return re.sub(WHOLE_FLOAT, r"\1", text) if text.endswith(".0") else text


def as_message(cell: Any, role: str) -> str | None:
    """A text or, from chat messages, what the `user` or the `assistant` said last."""
    messages = cell
    if isinstance(cell, str):
        if not (cell.startswith(("[", "{")) and '"role"' in cell):
            return as_text(cell)
        with suppress(ValueError, RecursionError):
            messages = json.loads(cell)
    if isinstance(messages, dict):
        messages = messages.get("messages", [messages])
    is_chat = isinstance(messages, list) and messages
    if not (is_chat and all(isinstance(one, dict) and "role" in one for one in messages)):
        return as_text(cell)
    if not (said := [one.get("content") for one in messages if one["role"] == role]):
        raise ValueError(f"none of the messages is from the {role}")
    if isinstance(parts := said[-1], list):
        texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
        return as_text("\n".join(map(str, filter(None, texts))))
    return as_text(said[-1] or "")


def as_optional_message(cell: Any) -> str | None:
    """An output that may be left empty. The text NA is not empty."""
    text = None if cell != cell else as_message(cell, "assistant")
    return text if text and text.strip() else None


def as_flag(cell: Any, question: str, words: Mapping[str, bool] = FLAGS) -> bool:
    if isinstance(cell, bool):
        return cell
    word = (as_text(cell) or "").strip().casefold()
    if NUMBER.fullmatch(word):
        word = f"{as_number(word, decimal_comma=True):g}"
    if word not in words and not is_blank(cell):
        raise ValueError(f"{word[:40]!r} does not say whether {question}. Use 1 and 0")
    return words.get(word, False)


def as_measure(cell: Any, decimal_comma: bool) -> float:
    """NaN for a blank."""
    if math.isinf(value := math.nan if is_blank(cell) else as_number(cell, decimal_comma)):
        raise ValueError(f"{str(cell)[:40]!r} is not a finite number")
    return value


def is_blank(cell: Any) -> bool:
    return (
        cell is None or cell != cell or (isinstance(cell, str) and cell.strip().lower() in NO_VALUE)
    )


def as_number(cell: Any, decimal_comma: bool = False) -> float:
    """With `decimal_comma`, 1,234 is taken to be near one."""
    if isinstance(cell, float):
        return cell
    if isinstance(cell, int | Decimal):
        return float(Decimal(cell))
    text = str(cell).strip().replace("\u2212", "-")
    if not NUMBER.fullmatch(text):
        raise ValueError(f"{str(cell)[:40]!r} is not a number")
    if not decimal_comma and MAYBE_THOUSANDS.fullmatch(text):
        raise ValueError(
            f"the comma in {text!r} could mark decimals or thousands. Write it with a point, or "
            "without it"
        )
    return float(text.replace(",", "."))


class OutsideScale(ValueError):
    def __init__(self, fact: str) -> None:
        remedy = "Give its scale with --reward-range WORST BEST, or add --clip-rewards"
        super().__init__(f"{fact}. {remedy}")
        self.fact = fact


@dataclass(frozen=True)
class RewardScale:
    worst: float = 0.0
    best: float = 1.0
    labels: Mapping[str, float] | None = None
    clips: bool = False

    @classmethod
    def of(cls, span: Sequence[float] | None, mapping: Sequence[str], clips: bool) -> "RewardScale":
        worst, best = span or (0.0, 1.0)
        if worst == best:
            raise CflError("--reward-range needs two different ends: the worst, then the best.")
        labels: dict[str, float] = {}
        for entry in (entry for text in mapping for entry in BETWEEN_ENTRIES.split(text)):
            label, equals, value = entry.rpartition("=")
            if equals and value.strip().casefold() == UNRATED:
                labels[_label(label)] = math.nan
                continue
            if not equals or not NUMBER.fullmatch(value.strip()):
                raise CflError(f"--reward-map takes LABEL=NUMBER, such as poor=0, not {entry!r}.")
            number = as_number(value, decimal_comma=True)
            if labels.setdefault(_label(label), number) != number:
                raise CflError(f"--reward-map gives {label.strip()!r} two values.")
        return cls(worst, best, labels or None, clips)

    @property
    def signature(self) -> str:
        labels = ",".join(f"{k}={v:g}" for k, v in sorted((self.labels or {}).items()))
        return f"imported|range:{self.worst:g},{self.best:g}" + (f"|map:{labels}" if labels else "")

    def __call__(self, cell: Any, decimal_comma: bool) -> float:
        """The reward in [0, 1], or NaN for an unrated row."""
        label = _label(as_text(cell) or "")
        if self.labels is not None and label in self.labels:
            raw = self.labels[label]
            if math.isnan(raw):
                return raw
        elif is_blank(cell):
            if self.labels is not None and label in MAYBE_LABELS:
                raise ValueError(
                    f"the label {label!r} is not in --reward-map. Give it a number, or add "
                    f"{label}={UNRATED}"
                )
            return math.nan
        elif self.labels is not None:
            raise ValueError(f"the label {label[:40]!r} is not in --reward-map")
        elif label in APPROVAL:
            return APPROVAL[label] if self.best > self.worst else 1 - APPROVAL[label]
        else:
            raw = self._number(cell, label, decimal_comma)
        reward = (raw - self.worst) / (self.best - self.worst)
        if not (0 <= reward <= 1 or (self.clips and math.isfinite(reward))):
            raise OutsideScale(f"the reward {raw:g} is outside {self.worst:g} to {self.best:g}")
        return min(max(reward, 0.0), 1.0) + 0.0

    def _number(self, cell: Any, label: str, decimal_comma: bool) -> float:
        extent = max(abs(self.worst), abs(self.best))
        if not NUMBER.fullmatch(label.removesuffix("%").strip().replace("\u2212", "-")):
            raise ValueError(
                f"the reward {label[:40]!r} is not a number. Map labels with --reward-map"
            )
        if label.endswith("%"):
            if 1 < extent < 100:
                raise ValueError(
                    f"the reward {label[:40]!r} is a percentage, and --reward-range is "
                    f"{self.worst:g} to {self.best:g}"
                )
            return as_number(label[:-1], decimal_comma=True) / (100 if extent <= 1 else 1)
        return as_number(cell, decimal_comma or extent < 1000)


def _label(text: str) -> str:
    return _without_point(text.strip().casefold())


def as_log_propensity(cell: Any, is_logarithm: bool, was_shown: bool = True) -> float:
    """That of a candidate that was not shown may be 0, or unknown."""
    if is_blank(cell) and not was_shown:
        return math.nan
    if str(cell).strip().lower() == "-inf" and is_logarithm and not was_shown:
        return -math.inf
    if is_blank(cell):
        raise ValueError("the propensity is empty or NaN. Leave such rows out with --where")
    percent = isinstance(cell, str) and cell.strip().endswith("%")
    value = as_number(cell.strip()[:-1] if percent else cell, True) / (100 if percent else 1)
    if is_logarithm:
        if not -math.inf < value <= ROUNDING:
            raise ValueError(
                f"the log-propensity {value:g} is not a finite number up to 0. For "
                "probabilities, use --propensity"
            )
        return min(value, 0.0)
    if value == 0 and not was_shown:
        return -math.inf
    if not 0 < value <= 1 + ROUNDING:
        hint = ". For logarithms, use --log-propensity" if value < 0 else ""
        raise ValueError(f"the propensity {value:g} is outside (0, 1]{hint}")
    return min(math.log(value), 0.0)


def is_quantity(text: str) -> bool:
    """A number that loses nothing as a float, unlike the code 007 or an id of twenty digits."""
    digits = text.strip().replace("\u2212", "-").lstrip("+-")
    is_code = re.match(r"0\d", digits) or (digits.isdecimal() and len(digits) > 15)
    return bool(NUMBER.fullmatch(digits)) and not is_code
