"""What the metrics share: several references, and the choice of a tokeniser."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from sacrebleu.metrics import BLEU

from cfl.errors import CflError, first_line
from cfl.records import Reference
from cfl.texts import canonical

HAN = re.compile("[\u4e00-\u9fff]")
KANA_OR_HANGUL = re.compile("[\u3040-\u30ff\uac00-\ud7a3]")
# A script counts as written without spaces from this share of so many references' characters.
UNSPACED_SHARE, SAMPLED_REFERENCES = 0.25, 200


def reference_texts(reference: Reference) -> tuple[str, ...]:
    """Return the texts of a sentence's reference, which may be one or several."""
    return (reference,) if isinstance(reference, str) else reference


def canonical_references(reference: Reference) -> list[str]:
    return list(map(canonical, reference_texts(reference)))


def new_bleu(tokenize: str, **options: Any) -> Any:
    """Return sacrebleu's BLEU, or say what to install if its tokeniser cannot be loaded."""
    try:
        return BLEU(tokenize=tokenize, **options)
    except (RuntimeError, ImportError, OSError) as error:
        raise CflError(
            f"--tokenize {tokenize} cannot be loaded: {first_line(error)} For MeCab, install "
            "sacrebleu[ja] or sacrebleu[ko]; --tokenize char needs nothing."
        ) from None


def tokenizer_for(requested: str | None, references: Iterable[Reference]) -> str:
    """Return the name of sacrebleu's tokeniser to use, by default one that suits the script.

    That is 13a, which splits at spaces, unless the first references are written without any.
    """
    if requested is not None:
        return requested
    text = "".join(
        reference_texts(reference)[0] for reference in islice(references, SAMPLED_REFERENCES)
    )
    han, others = len(HAN.findall(text)), len(KANA_OR_HANGUL.findall(text))
    if han + others <= UNSPACED_SHARE * len(text):
        return "13a"
    # Japanese and Korean have tokenisers of their own, but those need MeCab.
    return "char" if others > han / 10 else "zh"
