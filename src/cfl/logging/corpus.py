"""Sources, references and n-best lists, read in step with one another."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

from cfl.errors import CflError
from cfl.logging.current import open_log
from cfl.logging.lists import with_logged_lists
from cfl.logging.nbest import read_nbest, without_marks
from cfl.logging.store import BLOCK_ROWS, Log
from cfl.policies.flaws import warn_of_flaws
from cfl.policies.policy import Policy
from cfl.records import Candidate, Input, Location, Reference
from cfl.runtime.progress import chunks
from cfl.storage.formats import digest, is_log
from cfl.storage.text_files import file_digest, iter_lines, single_line


@dataclass(frozen=True)
class Corpus:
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
        if len(self._engines) < len(self.systems) or not all(chain(*self._engines.items())):
            raise CflError("Each --system takes NAME=FILE, with a name of its own.")

    @property
    def has_lists(self) -> bool:
        return bool(self.nbest or self.systems)

    @property
    def references(self) -> Sequence[Location]:
        if isinstance(self.reference, str | os.PathLike):
            return [self.reference]
        return self.reference or []

    @property
    def _engines(self) -> dict[str, Location]:
        return dict(s.partition("=")[::2] if isinstance(s, str) else s for s in self.systems)

    def __iter__(self) -> Iterator[tuple[Input, Reference]]:
        """Each input with its reference, which is empty where there is no such file."""
        if self.nbest is not None and is_log(self.nbest):
            yield from self._with_logged_lists(open_log(self.nbest))
            return
        sources, lists = _Lines(self.source), _NbestLists(self.nbest)
        references = list(map(_Lines, self.references))
        engines = {name: _Lines(path) for name, path in self._engines.items()}
        files = [sources, *references, *engines.values()]
        plain = str if self.nbest is None else without_marks
        for line in count():
            source, truths = sources.next(), [plain(one.next() or "") for one in references]
            outputs = [Candidate(one.next() or "", system=name) for name, one in engines.items()]
            candidates = lists.next(line, source) or outputs
            parts: list[_Lines | _NbestLists] = [*files, lists]
            ended = [part.ended for part in parts if part.path is not None]
            if all(ended):
                break
            if any(ended) or lists.has_gap:
                raise CflError(_misalignment(files, lists, line))
            item = Input(f"segment {line}" if source is None else plain(source), candidates, line)
            yield item, tuple(truths) if len(truths) > 1 else "".join(truths)

    def _with_logged_lists(self, log: Log) -> Iterator[tuple[Input, Reference]]:
        if self.source is None and self.reference is None:
            logged = (item for rows in log.all_rows() for item in rows.inputs)
            listed: Iterable[tuple[Input, Reference]] = (
                (replace(item, line=line), "") for line, item in enumerate(logged)
            )
        else:
            references = (reference for _, reference in Corpus(self.source, self.reference))
            inputs = with_logged_lists(lambda: (item for item, _ in Corpus(self.source)), log)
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
        """Tells a rerun on the same files from one on changed files."""
        paths = (self.source, *self.references, self.nbest, *self._engines.values())
        return digest(
            [p and (open_log(p).fingerprint if is_log(p) else file_digest(p)) for p in paths]
        )


class _Lines:
    def __init__(self, path: Location | None) -> None:
        self.path, self.ended, self._read = path, False, 0
        self._lines = iter(()) if path is None else iter_lines(path)

    def next(self) -> str | None:
        line = next(self._lines, None)
        self.ended = line is None
        self._read += not self.ended
        return line

    def size(self) -> str:
        return f"{self.path} has {self._read + sum(1 for _ in self._lines)} lines"


class _NbestLists:
    def __init__(self, path: Location | None) -> None:
        self.path, self.ended, self.has_gap = path, False, False
        self._lists = iter(()) if path is None else read_nbest(path)
        self._waiting = next(self._lists, None)
        self._ids = [0, -1]

    def next(self, line: int, source: str | None) -> list[Candidate]:
        if self.path is None:
            return []
        if self._waiting is not None and self._waiting[0] == line:
            return self._take()
        if source is not None and not source.strip():
            # Decoders write nothing for an empty line.
            return [Candidate("")]
        self.ended, self.has_gap = self._waiting is None, self._waiting is not None
        return []

    def _take(self) -> list[Candidate]:
        assert self._waiting is not None
        (last, candidates), self._waiting = self._waiting, next(self._lists, None)
        self._ids = [self._ids[0] + 1, last]
        return candidates

    def size(self) -> str:
        while self._waiting is not None:
            self._take()
        return f"{self.path} has {self._ids[0]} lists, with ids up to {self._ids[1]}"


def _misalignment(files: Sequence[_Lines], lists: _NbestLists, line: int) -> str:
    parts: list[_Lines | _NbestLists] = [*files, lists]
    sizes = ", ".join(p.size() for p in parts if p.path is not None)
    if lists.has_gap:
        return f"{lists.path} has no list with id {line}; ids count source lines from 0. {sizes}."
    return f"The files do not align: {sizes}. Each needs one entry for each source."


def best_lines(policy: Policy, inputs: Sequence[Input]) -> list[str]:
    """The policy's best outputs, as the lines of an aligned file."""
    best = [y for block in chunks(inputs, BLOCK_ROWS) for y in policy.decide(block).outputs]
    warn_of_flaws(
        policy, ((i.text, c.text, c.token_ids) for i, c in zip(inputs, best, strict=True))
    )
    return [single_line(candidate.text) for candidate in best]
