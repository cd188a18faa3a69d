"""Reading a glossary from a table or a TBX file, and giving it to a policy."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import langcodes
import pyarrow as pa

from cfl.documents.tbx import Wordings, read_tbx
from cfl.errors import CflError, warn, without_secrets
from cfl.logging.readers.protocol import Block, Dialect, TableReader
from cfl.logging.readers.registry import reader_for
from cfl.memory.entries import language_key, may_be_same
from cfl.memory.terms import Term
from cfl.policies.glossary import GlossaryStage
from cfl.policies.policy import Policy
from cfl.policies.remembering import memory_of
from cfl.records import Location
from cfl.storage.in_memory import InMemoryTable
from cfl.texts import canonical, counted, field_key, field_text, in_words, loose_name
from cfl.words import split_words

# By field of a `Term`, the names that its column goes by.
COLUMNS = {
    "source": ("source", "source term", "sourceterm", "sourcestring", "src", "term"),
    "target": ("target", "target term", "targetterm", "targetstring", "tgt", "translation"),
    "avoid": ("avoid", "forbidden", "deprecated"),
    "language": ("language", "target language", "targetlang", "target lang", "locale"),
    "client": ("client",),
}  # fmt: skip
LANGUAGE_CODE = re.compile(r"[a-z]{2}([-_]\w{2,4}){0,2}", re.IGNORECASE | re.ASCII)
MAX_TERMS = 1_000_000


def add_glossary(policy: Policy, path: Location | None, decoding: Mapping[str, Any]) -> None:
    """Give a policy the terms of this file, if there is one, in place of any that it had."""
    if path is None:
        return
    if not policy.writes_texts:
        raise CflError("A router names an engine, and writes no text. Leave out --glossary.")
    field_values = decoding.get("field_values", {})
    source_language = decoding.get("source_language") or field_values.get("source_language")
    memory = memory_of(policy.stages)
    client_column = memory.client_column if memory else None
    policy.put_stage(GlossaryStage(read_glossary(path, source_language), client_column or "client"))
    policy.configure_stages(decoding)


def read_glossary(path: Location, source_language: str | None = None) -> list[Term]:
    """Read the terms. In a file of several languages, the source's is by default the first."""
    name = "" if isinstance(path, InMemoryTable) else without_secrets(os.fspath(path)).lower()
    read = _tbx_terms if name.endswith((".tbx", ".xml")) else _table_terms
    terms, incomplete = [], 0
    for term in read(path, source_language):
        if split_words(term.target) and split_words(term.source or term.avoid):
            terms.append(term)
        else:
            incomplete += 1
        if len(terms) > MAX_TERMS:
            raise CflError(f"{path} has more than the {MAX_TERMS:,} terms that a glossary may.")
    if not terms:
        raise CflError(f"{path} has no term with a translation.")
    if incomplete:
        warn(f"{path}: left out {counted(incomplete, 'term')} without a source or a target.")
    return terms


def _tbx_terms(path: Location, source_language: str | None) -> Iterator[Term]:
    own_language, concepts = read_tbx(path)
    languages = list(dict.fromkeys(language for concept in concepts for language in concept))
    if source_language is None and own_language and _fitting(own_language, languages):
        source_language = own_language
    sources = _source_languages(path, source_language, languages)
    for concept in concepts:
        in_source = [concept[language] for language in sources if language in concept]
        for text in (text for one in in_source for text in one.allowed + one.unwanted):
            for language in concept.keys() - sources:
                yield from _terms_of(text, concept[language], language_key(language))


def _terms_of(source: str, wordings: Wordings, language: str) -> Iterator[Term]:
    for target in wordings.allowed:
        yield Term(source, target, language=language)
    for avoid in wordings.unwanted if wordings.allowed else ():
        yield Term(source, wordings.allowed[0], avoid, language)


def _fitting(wanted: str, languages: Sequence[str]) -> list[str]:
    return [one for one in languages if may_be_same(language_key(one), language_key(wanted))]


def _source_languages(path: Location, wanted: str | None, languages: Sequence[str]) -> list[str]:
    if wanted is None:
        return list(languages[:1])
    if not _fitting(wanted, languages):
        raise CflError(f"{path} has no terms in {wanted}, but in {in_words(languages)}.")
    return _fitting(wanted, languages)


def _table_terms(path: Location, source_language: str | None) -> Iterator[Term]:
    reader = cast(TableReader, reader_for(path, None))
    if not hasattr(reader, "header"):
        raise CflError(f"{path} is no table. Give a glossary as CSV, a workbook or TBX.")
    likely = [name for names in COLUMNS.values() for name in names]
    header = reader.header(path, [*likely, source_language or "en"], Dialect())
    by_loose_name = {loose_name(name): name for name in reversed(header)}
    columns = {
        role: by_loose_name[name]
        for role, names in COLUMNS.items()
        for name in reversed(names)
        if name in by_loose_name
    }
    if "target" in columns and columns.keys() & {"source", "avoid"}:
        for cells in _rows(reader, path, list(columns.values())):
            fields = {"source": ""} | dict(zip(columns, cells, strict=True))
            # A number has an apostrophe before it, in the file that cfl writes.
            fields["client"] = field_key(fields.get("client", "").removeprefix("'"))
            yield Term(**fields | {"language": language_key(fields.get("language", ""))})
        return
    languages = [name for name in header if _is_language(name.strip())]
    if len(languages) < 2:
        raise CflError(
            f"{path} does not say which column is which: its first row has {in_words(header[:6])}. "
            "Name two columns source and target, or each after its language, such as en and fr."
        )
    source = _source_languages(path, source_language, languages)[0]
    targets = [name for name in languages if name != source]
    for text, *translations in _rows(reader, path, [source, *targets]):
        for language, target in zip(targets, translations, strict=True):
            if target:
                yield Term(text, target, language=language_key(language))


def _is_language(name: str) -> bool:
    is_code = LANGUAGE_CODE.fullmatch(name) and langcodes.tag_is_valid(name)
    # As a column, that is no Indonesian.
    return bool(is_code) and name.lower() not in ("id", "no")


def _rows(reader: TableReader, path: Location, names: Sequence[str]) -> Iterator[list[str]]:
    for part in reader.read(path, names, Dialect()).rows:
        if isinstance(part, Block):
            columns = [c.to_pylist() if isinstance(c, pa.Array) else c for c in part.columns]
            rows = list(zip(*columns, strict=True))
        else:
            rows = [tuple(part[1])]
        for row in rows:
            cells = ["" if cell is None else canonical(field_text(cell)) for cell in row]
            if any(cells):
                yield cells
