"""What the metrics share: several references, and the choice of a tokeniser."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from sacrebleu.metrics import BLEU

from cfl.errors import CflError, first_line
from cfl.records import Reference
from cfl.texts import canonical

HAN, KANA_OR_HANGUL = re.compile("[\u4e00-\u9fff]"), re.compile("[\u3040-\u30ff\uac00-\ud7a3]")
SURVEYED_REFERENCES, UNSPACED_SHARE = 200, 0.25


def each_of(reference: Reference) -> tuple[str, ...]:
    return (reference,) if isinstance(reference, str) else reference


def comparable(reference: Reference) -> list[str]:
    return list(map(canonical, each_of(reference)))


def new_bleu(tokenize: str, **options: Any) -> Any:
    try:
        return BLEU(tokenize=tokenize, **options)
    except (RuntimeError, ImportError, OSError) as error:
        raise CflError(
            f"--tokenize {tokenize} cannot be loaded: {first_line(error)} For MeCab, install "
            "sacrebleu[ja] or sacrebleu[ko]; --tokenize char needs nothing."
        ) from None


def tokenizer_for(given: str | None, references: Iterable[Reference]) -> str:
    """By default 13a, which splits at spaces, unless the first references are written without."""
    if given is not None:
        return given
    text = "".join(each_of(one)[0] for one in islice(references, SURVEYED_REFERENCES))
    han, others = len(HAN.findall(text)), len(KANA_OR_HANGUL.findall(text))
    if han + others <= UNSPACED_SHARE * len(text):
        return "13a"
    # Japanese and Korean have tokenisers of their own, but those need MeCab.
    return "char" if others > han / 10 else "zh"
