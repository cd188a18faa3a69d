"""Placeholders and tags, which an application needs back as they were."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

# After a digit, % is a percentage. The flag that is a space is left out, as in "% sure".
PRINTF = re.compile(
    r"%%|(?<!\d)%(?:(?P<place>\d+)\$|\((?P<name>\w+)\)|<(?P<ruby>\w+)>)?[-+#0']*(?:\d+|\*)?"
    r"(?:\.(?:\d+|\*))?(?:hh|ll|[hlLqjzt])?(?P<type>[diuoxXfFeEgGaAcspr@])|(?<!\d)%L?(?P<qt>\d+)\b",
    re.ASCII,
)
TAG = re.compile(r"<(?P<end>/?)(?P<name>[A-Za-z0-9][\w:.-]*)(?P<rest>(?:\s[^<>]{0,500}|/)?)>")
ATTRIBUTE = re.compile(r"""([\w:-]{1,50})\s*=\s*("[^"]*"|'[^']*')""")
TRANSLATED_ATTRIBUTES = ("title", "alt", "placeholder", "label", "aria-label", "value")
# ${name}, %{name}, {{ name }}, {% tag %}, {0:.2f} and {price, number}.
BRACES = re.compile(
    r"[$%#]\{[^{}]{0,100}\}|\{\{[^{}]{0,100}\}\}|\{%[^{}]{0,200}%\}"
    r"|\{\s*\$?[\w.\[\]]{0,100}\s*(?:![rsa])?(?:[:,][^{}]{0,100})?\}"
)
ICU_CHOICE = re.compile(r"\{\s*\w+\s*,\s*(plural|selectordinal|select)\s*,")
ICU_CASE = re.compile(r"(=\d+|\b\w+)\s*\Z")
MAY_HAVE_ANY = re.compile(r"[%{<]")


@dataclass(frozen=True)
class Placeholders:
    """What must be equal in a source and its translation. The order of words may differ."""

    names: frozenset[str]
    """A plural may repeat a named placeholder more or less often, so these count once."""
    tags: frozenset[tuple[str, int]]
    is_well_formed: bool

    def __bool__(self) -> bool:
        return bool(self.names or self.tags)


NONE = Placeholders(frozenset(), frozenset(), True)


@lru_cache(maxsize=4096)
def placeholders_of(text: str) -> Placeholders:
    """Find printf's placeholders, those in braces, ICU's messages, and tags."""
    if not MAY_HAVE_ANY.search(text):
        return NONE
    tags, are_nested = _tags(text)
    names = _printf_names(text)
    is_balanced = True
    if ICU_CHOICE.search(text):
        text, choices, is_balanced = _without_choices(text)
        names |= choices
    names |= {
        re.sub(r"\s", "", mark) if mark[:2] in ("{{", "{%") else mark
        for mark in BRACES.findall(text)
    }
    return Placeholders(frozenset(names), frozenset(tags.items()), are_nested and is_balanced)


def is_intact(source: str, output: str) -> bool:
    """Say whether an output has just the placeholders of its source. Without any, it does."""
    wanted = placeholders_of(source)
    if not wanted:
        return True
    found = placeholders_of(output)
    is_sound = found.is_well_formed or not wanted.is_well_formed
    return is_sound and (found.names, found.tags) == (wanted.names, wanted.tags)


def keeps_placeholders(source: str, output: str, edited: str) -> bool:
    """Say whether an edit leaves an output's placeholders as they are, or else mends them."""
    is_mended = bool(placeholders_of(source)) and is_intact(source, edited)
    return is_mended or placeholders_of(edited) == placeholders_of(output)


def first_difference(source: str, output: str) -> str:
    """Give a placeholder that only one of the two has, for a message."""
    wanted, found = placeholders_of(source), placeholders_of(output)
    lost = sorted(wanted.names - found.names) + sorted(tag for tag, _ in wanted.tags - found.tags)
    others = sorted(found.names | wanted.names) + sorted(tag for tag, _ in found.tags)
    return re.sub(r"^%1\$", "%", next(iter(lost + others), ""))


def _printf_names(text: str) -> set[str]:
    """Those without a number count from the left, so that %2$s %1$d stands for %d %s."""
    names, count = set(), 0
    for match in PRINTF.finditer(text):
        if match["place"]:
            names.add(f"%{match['place']}${match['type']}")
        elif match["name"] or match["ruby"] or match["qt"]:
            names.add(match[0])
        elif match["type"]:
            count += 1
            names.add(f"%{count}${match['type']}")
    return names


def _tags(text: str) -> tuple[Counter[str], bool]:
    """Count each tag, and say whether every closing one closes the innermost that is open."""
    tags = Counter[str]()
    open_names: list[str] = []
    are_nested = True
    matches = list(TAG.finditer(text))
    closed_names = {match["name"] for match in matches if match["end"]}
    for match in matches:
        attributes = sorted(
            f' {name}="{value[1:-1]}"'
            for name, value in ATTRIBUTE.findall(match["rest"])
            if name.lower() not in TRANSLATED_ATTRIBUTES
        )
        # Words between angle brackets, as in <no name>, are a text to translate.
        if match["rest"].strip(" /") and "=" not in match["rest"]:
            continue
        tags[f"<{match['end']}{match['name']}{''.join(attributes)}>"] += 1
        if match["end"]:
            are_nested &= bool(open_names) and open_names.pop() == match["name"]
        elif match["name"] in closed_names and not match["rest"].endswith("/"):
            open_names.append(match["name"])
    return tags, are_nested and not open_names


def _without_choices(text: str) -> tuple[str, set[str], bool]:
    """Take out the braces of ICU's plurals and selects, whose cases hold text to translate.

    Also give what must stay of those, and whether the braces are balanced. A language has its own
    cases of a plural, but always `other`.
    """
    plain, names = [], set()
    # For each open brace: the head of its choice, "case", or "" for a plain placeholder.
    stack: list[str] = []
    for place, character in enumerate(text):
        if character == "{" and stack and stack[-1] not in ("case", ""):
            case = ICU_CASE.search(text, max(place - 100, 0), place)
            name = case[1] if case else ""
            is_plural = not stack[-1].endswith(",select,")
            if name == "other" or not (
                is_plural and re.fullmatch(r"=\d+|zero|one|two|few|many", name)
            ):
                names.add(f"{stack[-1]} {name}")
            stack.append("case")
        elif character == "{" and (choice := ICU_CHOICE.match(text, place)):
            stack.append(re.sub(r"\s", "", choice[0]))
        elif character == "{":
            stack.append("")
            plain.append(character)
        elif character == "}" and not stack:
            return "".join(plain), names, False
        elif character != "}" or not stack.pop():
            plain.append(character)
    return "".join(plain), names, not stack
