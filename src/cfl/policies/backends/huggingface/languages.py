"""The languages of a multilingual model, which are tokens of its vocabulary."""

import re
from dataclasses import dataclass
from typing import Any

import langcodes

from cfl.errors import CflError

# As NLLB, mBART and M2M100 write them, and Marian those of its targets.
TOKEN = re.compile(r"([a-z]{3}_[A-Z][a-z]{3})|([a-z]{2}_[A-Z]{2})|__([a-z]{2,3})__|>>(\w+)<<")
# Korean is Hangul, with or without the odd Chinese character.
SAME_SCRIPT = {"Kore": "Hang"}


@dataclass(frozen=True)
class Languages:
    tokens: dict[str, str]
    """By the model's own code."""

    @classmethod
    def of(cls, tokenizer: Any) -> "Languages":
        if hasattr(tokenizer, "src_lang"):
            listed = [*tokenizer.get_added_vocab(), *getattr(tokenizer, "lang_token_to_id", ())]
        else:
            listed = getattr(tokenizer, "supported_language_codes", [])
        found = filter(None, map(TOKEN.fullmatch, listed))
        return cls({match.group(match.lastindex or 0): match.group() for match in found})

    def __bool__(self) -> bool:
        return bool(self.tokens)

    def code_for(self, name: str | None, flag: str) -> str:
        """From the model's own code in any letter case, or from a tag such as de or zh-TW."""
        exact = [code for code in self.tokens if code.casefold() == (name or "").casefold()]
        codes = exact or self._closest(name or "")
        if len(codes) == 1:
            return codes[0]
        if codes:
            fault = f"{name!r} could be several of this model's languages"
        elif name:
            fault = f"This model has no language {name!r}"
        else:
            fault = f"This model needs {flag}"
        known = ", ".join(sorted(codes or self.tokens))
        raise CflError(f"{fault}. Give {flag} one of: {known}.")

    def _closest(self, name: str) -> list[str]:
        if not langcodes.tag_is_valid(name):
            return []
        wanted = _spelled_out(name)
        distances = {}
        for code in self.tokens:
            # mBART's regions, such as XX, say nothing.
            tag = re.sub(r"_[A-Z]{2}$", "", code)
            if langcodes.tag_is_valid(tag) and _spelled_out(tag) == wanted:
                distances[code] = langcodes.tag_distance(name, tag)
        return [code for code, distance in distances.items() if distance == min(distances.values())]


def _spelled_out(tag: str) -> langcodes.Language:
    """Give a tag with its macrolanguage, and with its usual script where it names none."""
    language = langcodes.get(tag).prefer_macrolanguage()
    script = language.script or language.maximize().script
    return langcodes.Language.make(language.language, script=SAME_SCRIPT.get(script or "", script))
