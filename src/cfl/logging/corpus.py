"""Sources, references and n-best lists, read in step with one another."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from cfl.documents.registry import refuse_document
from cfl.errors import CflError
from cfl.logging.current import open_log
from cfl.logging.nbest import NumberedLines, lines_by_sentence, parse_lists, without_marks
from cfl.logging.store import Log
from cfl.records import Candidate, Input, Location, Reference
from cfl.runtime.progress import chunks
from cfl.storage.formats import digest, is_log
from cfl.storage.text_files import file_digest, iter_lines, line_key

LINES_AT_ONCE = 64


@dataclass(frozen=True)
class CorpusBlock:
    """Consecutive lines. An n-best file's lists are parsed last, by whoever gets the block."""

    sources: Sequence[Input]
    references: Sequence[Reference]
    nbest: Location | None
    nbest_lines: Sequence[NumberedLines]

    def inputs(self) -> list[Input]:
        lists = parse_lists(self.nbest or "", self.nbest_lines)
        return [
            Input(item.text, candidates, item.line) if candidates else item
            for item, candidates in zip(self.sources, lists, strict=True)
        ]

    def fingerprint(self) -> str:
        lines = [
            (item.text, reference, [(c.text, c.score, c.features) for c in item.candidates])
            for item, reference in zip(self.sources, self.references, strict=True)
        ]
        listed = "\n".join([line for lines in self.nbest_lines for _, line in lines])
        return digest([lines, digest(listed.encode("utf-8", "replace"))])


@dataclass(frozen=True)
class Corpus:
    """Aligned files of sources, references and candidates. `nbest` may also be a log."""

    source: Location | None
    reference: Location | Sequence[Location] | None = None
    nbest: Location | None = None
    systems: Sequence[str | tuple[str, Location]] = ()
    """NAME=FILE for each engine's outputs, which make the lists in place of `nbest`."""

    def __post_init__(self) -> None:
        if self.source is None and self.nbest is None:
            raise CflError("Give the sources with --source FILE.")
        if self.systems and self.nbest is not None:
            raise CflError("Give the candidates with --system or with --nbest, not both.")
        for path in (self.source, *self.references, *self._files_by_engine.values()):
            refuse_document(path)

    @property
    def has_lists(self) -> bool:
        return bool(self.nbest or self.systems)

    @property
    def references(self) -> Sequence[Location]:
        if isinstance(self.reference, str | os.PathLike):
            return [self.reference]
        return self.reference or []

    @property
    def _files_by_engine(self) -> dict[str, Location]:
        return files_by_engine(self.systems)

    def __iter__(self) -> Iterator[tuple[Input, Reference]]:
        """Yield each input with its reference, which is empty where there is no such file."""
        for block in self.blocks(LINES_AT_ONCE):
            yield from zip(block.inputs(), block.references, strict=True)

    def blocks(self, size: int) -> Iterator[CorpusBlock]:
        for lines in chunks(self._aligned(), size):
            sources, references, nbest_lines = zip(*lines, strict=True)
            yield CorpusBlock(sources, references, self.nbest, nbest_lines)

    def _aligned(self) -> Iterator[tuple[Input, Reference, NumberedLines]]:
        if self.nbest is not None and is_log(self.nbest):
            yield from ((*pair, []) for pair in self._with_logged_lists(open_log(self.nbest)))
            return
        sources, lists = _Lines(self.source), _NbestLists(self.nbest)
        references = [_Lines(path) for path in self.references]
        engines = {name: _Lines(path) for name, path in self._files_by_engine.items()}
        readers: list[_Lines | _NbestLists] = [sources, *references, *engines.values(), lists]
        readers = [reader for reader in readers if reader.path is not None]
        clean = str if self.nbest is None else without_marks
        for line in count():
            source = sources.next()
            texts = [clean(file.next() or "") for file in references]
            outputs = [Candidate(file.next() or "", system=name) for name, file in engines.items()]
            listed = lists.next(line, source)
            if self.nbest is not None and not listed:
                outputs = [Candidate("")]
            ended = [reader.ended for reader in readers]
            if all(ended):
                break
            if any(ended) or lists.has_gap:
                raise CflError(_misalignment(readers, lists, line))
            item = Input(f"segment {line}" if source is None else clean(source), outputs, line)
            yield item, tuple(texts) if len(texts) > 1 else "".join(texts), listed

    def _with_logged_lists(self, log: Log) -> Iterator[tuple[Input, Reference]]:
        def logged() -> Iterator[Input]:
            return (item for rows in log.all_rows() for item in rows.inputs)

        listed: Iterable[tuple[Input, Reference]]
        if self.source is None and self.reference is None:
            listed = ((replace(item, line=line), "") for line, item in enumerate(logged()))
        else:
            references = (reference for _, reference in Corpus(self.source, self.reference))
            inputs = match_logged_inputs(lambda: (item for item, _ in Corpus(self.source)), logged)
            listed = zip(inputs, references, strict=True)
        for item, reference in listed:
            # A router needs only the kept columns of a log that has no lists.
            if not item.candidates and (log.has_candidates or not log.manifest.systems):
                raise CflError(
                    f"{log} has no list for line {(item.line or 0) + 1} of {self.source or log}. "
                    "As --nbest, a log must hold every source with its list."
                )
            yield item, reference

    def read(self) -> tuple[list[Input], list[Reference]]:
        pairs = list(self)
        if not pairs:
            raise CflError(f"{self.source} is empty.")
        return [item for item, _ in pairs], [reference for _, reference in pairs]

    def fingerprint(self) -> str:
        """Hash the files' content, which tells a rerun from a run on changed files."""
        paths = [self.source, *self.references, self.nbest, *self._files_by_engine.values()]
        return digest([_content_hash(path) if path else path for path in paths])


def files_by_engine(systems: Sequence[str | tuple[str, Location]]) -> dict[str, Location]:
    """Return each engine's file by its name, from the values of `--system NAME=FILE`."""
    files: dict[str, Location] = {}
    for system in systems:
        if isinstance(system, str):
            name, _, path = system.partition("=")
            files[name] = path
        else:
            files[system[0]] = system[1]
    if len(files) < len(systems) or not (all(files) and all(files.values())):
        raise CflError("Each --system takes NAME=FILE, with a name of its own.")
    return files


def _content_hash(path: Location) -> str:
    return open_log(path).fingerprint if is_log(path) else file_digest(path)


def match_logged_inputs(
    inputs: Callable[[], Iterable[Input]], logged: Callable[[], Iterator[Input]]
) -> Iterator[Input]:
    """Yield for each input the logged one with its text, or itself if there is none.

    Both callables start their inputs afresh. While the two are in the same order, the log is
    streamed. From the first difference on, the logged inputs that are wanted are in memory.
    """
    stream = logged()
    by_key: dict[str, Input] | None = None
    for item in inputs():
        keys = _line_keys(item)
        if by_key is None:
            match = next(stream, None)
            if match is not None and line_key(match.text) in keys:
                yield replace(match, line=item.line)
                continue
            wanted = {key for other in inputs() for key in _line_keys(other)}
            by_key = {key: row for row in logged() if (key := line_key(row.text)) in wanted}
        match = by_key.get(keys[0]) or by_key.get(keys[1], item)
        yield replace(match, line=item.line)


def _line_keys(item: Input) -> tuple[str, str]:
    return line_key(item.text), line_key(without_marks(item.text))


class _Lines:
    def __init__(self, path: Location | None) -> None:
        self.path, self.ended, self._count = path, False, 0
        self._lines = iter(()) if path is None else iter_lines(path)

    def next(self) -> str | None:
        line = next(self._lines, None)
        self.ended = line is None
        if not self.ended:
            self._count += 1
        return line

    def size(self) -> str:
        return f"{self.path} has {self._count + sum(1 for _ in self._lines)} lines"


class _NbestLists:
    def __init__(self, path: Location | None) -> None:
        self.path, self.ended, self.has_gap = path, False, False
        self._lists = iter(()) if path is None else lines_by_sentence(path)
        self._waiting = next(self._lists, None)
        self._count, self._last_id = 0, -1

    def next(self, line: int, source: str | None) -> NumberedLines:
        if self.path is None:
            return []
        if self._waiting is not None and self._waiting[0] == line:
            return self._take()
        if source is not None and not source.strip():
            # Decoders write nothing for an empty line.
            return []
        self.ended = self._waiting is None
        self.has_gap = not self.ended
        return []

    def _take(self) -> NumberedLines:
        assert self._waiting is not None
        self._last_id, lines = self._waiting
        self._waiting = next(self._lists, None)
        self._count += 1
        return lines

    def size(self) -> str:
        while self._waiting is not None:
            self._take()
        return f"{self.path} has {self._count} lists, with ids up to {self._last_id}"


def _misalignment(readers: Sequence[_Lines | _NbestLists], lists: _NbestLists, line: int) -> str:
    sizes = ", ".join(reader.size() for reader in readers)
    if lists.has_gap:
        return f"{lists.path} has no list with id {line}; ids count source lines from 0. {sizes}."
    return f"The files do not align: {sizes}. Each needs one entry for each source."
