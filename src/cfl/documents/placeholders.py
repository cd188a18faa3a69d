"""Whether a translation has the placeholders that a program will fill in its source."""

import re
from collections import Counter
from collections.abc import Iterable

OTHER_PLACEHOLDERS = "its output's placeholders differ from the source's"
# A stray % or brace matches too, since it would break the format.
PRINTF = re.compile(
    r"%(?:\{\w+\}|(?:\([^()]*\)|<\w+>|\d+\$)?[-+#' 0]*[\d*]*(?:\.[\d*]*)?"
    r"(?:<PRI\w+>|[hlLqjzt]*.?))",
    re.DOTALL,
)
NAMED_PRINTF = re.compile(r"%(?:[%({]|<(?!PRI)|\d+\$)")
BRACES = re.compile(r"\{\{|\}\}|\{[^{}]*\}|[{}]")
NUMBERED = re.compile(r"%L?(?:\d+|n)")
TILDE = re.compile(r"~[\d,:@#]*.?")
# By gettext's name for the format. All its others are like printf.
GETTEXT_FORMATS = {
    **dict.fromkeys(("python-brace", "perl-brace", "csharp", "java", "c++", "rust"), BRACES),
    **dict.fromkeys(("qt", "qt-plural", "kde", "kde-kuit", "ycp", "smalltalk"), NUMBERED),
    **dict.fromkeys(("lisp", "scheme"), TILDE),
    "sh": re.compile(r"\$(?:\{\w+\}|\w*)"),
}
JAVA_QUOTE = re.compile(r"'[^']*'?")
# Those of i18next, Chrome, ICU, Rails and printf, and the tags of HTML and React.
IN_RESOURCES = re.compile(
    r"\{\{[^{}]*\}\}|\$t\([^()]*\)|\$\w+\$|\$\d|%?\{[^{}]*\}|[{}]|%(?:\d+\$)?[sd]\b|</?\w+(?=[^<>]*>)"
)
ICU_CHOICE = re.compile(r"\{\s*\w+\s*,\s*(?:plural|select|selectordinal)\s*,")
PHRASE_TAG = re.compile(r"\{\d+\}|\{(?:\d+|[biu_^]+)>|<(?:\d+|[biu_^]+)\}")


def gettext_placeholders(text: str, flags: Iterable[str]) -> list[list[str]]:
    """List a text's placeholders for each flag such as c-format. Two texts fit if these are equal.

    Those with a name or a number are sorted, since a translation may move them.
    """
    lists = []
    for flag in flags:
        if flag.startswith("no-") or not flag.endswith("-format"):
            continue
        format = flag.removeprefix("possible-").removesuffix("-format")
        pattern = GETTEXT_FORMATS.get(format, PRINTF)
        placeholders = pattern.findall(JAVA_QUOTE.sub("", text) if format == "java" else text)
        if pattern is PRINTF:
            lists.append(sorted(filter(NAMED_PRINTF.match, placeholders)))
            lists.append([name for name in placeholders if not NAMED_PRINTF.match(name)])
        else:
            lists.append(placeholders if pattern is TILDE else sorted(placeholders))
    return lists


def fits_resource(source: str, translation: str) -> bool:
    """Say whether a translation of a JSON resource has its source's placeholders and choices."""
    if ICU_CHOICE.search(source):
        return _icu_syntax(source) == _icu_syntax(translation)
    return Counter(IN_RESOURCES.findall(source)) == Counter(IN_RESOURCES.findall(translation))


def _icu_syntax(message: str) -> Counter[tuple[int, str]]:
    """Count all that is not text, with its depth. Braces alternate between syntax and text."""
    syntax, depth = Counter[tuple[int, str]](), 0
    for part in re.split(r"([{}])", message):
        depth += {"{": 1, "}": -1}.get(part, 0)
        if part in ("{", "}") or depth % 2:
            syntax[depth, "".join(part.split())] += 1
    return syntax


def fits_phrase_tags(source: str, translation: str) -> bool:
    """Say whether a translation has the tags that MXLIFF writes as {1} and {2>text<2}, in order."""
    tags = PHRASE_TAG.findall(translation)
    if Counter(tags) != Counter(PHRASE_TAG.findall(source)):
        return False
    for tag in tags:
        start = f"{{{tag[1:-1]}>"
        if tag.startswith("<") and start in tags and tags.index(start) > tags.index(tag):
            return False
    return True
