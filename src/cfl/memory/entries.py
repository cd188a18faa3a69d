"""What a memory remembers of a row, and whose requests may draw on it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from langcodes import standardize_tag, tag_is_valid

from cfl.texts import field_key

# An engine's output with its correction; a translation that no engine wrote; a best-rated output.
CORRECTED, APPROVED, LIKED = "corrected", "approved", "liked"
LANGUAGE_NAME = re.compile(r"lang|locale|(^|[^a-z])(pair|lp|direction)$")
SOURCE_NAME = re.compile(r"source|src|from|^ui|browser|accept|programming|langchain|langfuse")


class Scope(NamedTuple):
    """Nothing crosses from one scope into another. An empty part is unknown."""

    language: str = ""
    client: str = ""


UNKNOWN_SCOPE = Scope()


@dataclass(frozen=True, slots=True)
class Entry:
    row: int
    """The hash by which `forget` knows the logged row."""
    source: str
    output: str
    """The engine's own, before any memory edited it."""
    correction: str
    kind: str = CORRECTED
    editor: str | None = None
    scope: Scope = UNKNOWN_SCOPE
    teaches_edits: bool = True
    """False for some rows of an editor who gave more than their share."""


def scope_of(
    context: Mapping[str, Any], client_column: str | None, defaults: Mapping[str, str] | None = None
) -> Scope:
    """Read the target language and the client from a request's fields, or a row's kept columns.

    `defaults` has the fields for those that lack them.
    """
    defaults = defaults or {}
    client = context.get(client_column or "")
    if client is None:
        client = defaults.get(client_column or "", "")
    return shared_scope(_language_in(context) or _language_in(defaults), field_key(client))


def _language_in(fields: Mapping[str, Any]) -> str:
    values = [value for name, value in fields.items() if value and _names_target_language(name)]
    return " ".join(sorted(set(map(language_key, values))))


@lru_cache(maxsize=1024)
def language_key(value: object) -> str:
    """Equal for the spellings of one code, such as fra_Latn and FR."""
    code = field_key(value).replace("_", "-")
    return (standardize_tag(code) if tag_is_valid(code) else code).casefold()


def may_be_same(language: str, other: str) -> bool:
    """Say whether one of two languages is unknown, or is the other without its region."""
    shorter, longer = sorted([language, other], key=len)
    return not shorter or f"{longer}-".startswith(f"{shorter}-")


@lru_cache(maxsize=1024)
def _names_target_language(column: str) -> bool:
    name = column.casefold()
    return bool(LANGUAGE_NAME.search(name)) and not SOURCE_NAME.search(name)


@lru_cache(maxsize=65_536)
def shared_scope(language: str, client: str) -> Scope:
    """A million entries need no million tuples."""
    return Scope(language, client)
