"""The log that a server writes: rows and feedback go to a journal, and from there to shards."""

import copy
import math
import threading
import time
from array import array
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, NoReturn

from cfl.errors import CflError, first_line, warn
from cfl.logging.authors import store_author, with_author
from cfl.logging.feedback.registry import KINDS
from cfl.logging.importing.cells import RewardScale, as_id, is_blank
from cfl.logging.scale import Scale
from cfl.logging.schema import EDITOR, SYSTEM, TIME, VERSION
from cfl.logging.store import JOURNAL_FOLDER, Log, Manifest, Split
from cfl.logging.update import updating
from cfl.records import RATER, Location
from cfl.serving.choosing import Model, Shown
from cfl.serving.columns import Columns
from cfl.serving.journal import FEEDBACK_DAYS, Journal
from cfl.serving.transfer import transfer
from cfl.storage.folder import Folder
from cfl.storage.locks import sole_writer

FLUSH_SECONDS = 60.0
ELSEWHERE = "Serve into another --out: learn takes several logs."


class UnknownId(CflError):
    pass


class Contradiction(CflError):
    """Of feedback that a response already has."""


class LiveLog:
    def __init__(
        self, location: Location, explore: float, reward_range: Sequence[float] | None
    ) -> None:
        self.folder, self._explore = Folder(location), explore
        if not self.folder.is_local:
            raise CflError("A server keeps its journal in --out, so that must be on a local disk.")
        with updating(location) as change:
            if change.log is None:
                change.commit(Manifest("deterministic", "one", [], history=[{"command": "serve"}]))
        manifest = Log(location).manifest
        if manifest.written_by != "serve":
            raise CflError(f"{location} is a log that no server wrote. {ELSEWHERE}")
        self._scale = _scale(manifest, reward_range)
        self.problem: str | None = None
        """Why the last rows could not be moved to the shards."""
        self._writing, self._closing = threading.RLock(), threading.Event()
        with ExitStack() as opened:
            opened.enter_context(sole_writer(self.folder / JOURNAL_FOLDER))
            self._journal = Journal(Path(self.folder.path, JOURNAL_FOLDER))
            opened.callback(self._journal.close)
            self.flush()
            self._opened = opened.pop_all()
        log = Log(location)
        self._columns = Columns(log.manifest.kept, log.manifest.systems, bool(log.rows))
        threading.Thread(target=self._flush_regularly, daemon=True).start()

    def begin(self, models: Sequence[Model], settings: Mapping[str, Any]) -> None:
        """Note which models write the rows from now on. The first is the log's policy."""
        is_random = bool(self._explore) or len(models) > 1
        mode, support = ("stochastic", "candidates") if is_random else ("deterministic", "one")
        with self._writing:
            self.flush()
            with updating(self.folder.url) as change:
                log = change.log
                assert log is not None
                _check_can_continue(log, mode, models)
                manifest = log.manifest
                for model in reversed(models):
                    author = store_author(self.folder, model.version, model.policy)
                    manifest = with_author(manifest, author)
                versions = [model.version for model in models]
                step = {**settings, "reward": "reward", "versions": versions, "time": time.time()}
                change.commit(
                    replace(
                        manifest,
                        mode=mode,
                        support=support,
                        split=_split(manifest.split, versions),
                        history=[*manifest.history, step],
                    )
                )

    def record(self, ids: Sequence[str], responses: Sequence[Shown], has_lists: bool) -> None:
        """All of them or none. One caller at a time."""
        columns, now = copy.deepcopy(self._columns), round(time.time() * 1e6)
        kept = [columns.admit(one.request.context, one.request.candidates) for one in responses]
        with self._journal.transaction():
            if columns != self._columns:
                self._journal.add("columns", vars(columns))
            for id, shown, fields in zip(ids, responses, kept, strict=True):
                self._journal.add("row", {"id": id, TIME: now, **_row(shown, has_lists), **fields})
                self._journal.remember(id, shown.output.text)
        self._columns = columns

    def give(self, id: str, cells: Mapping[str, Any], in_utf_16: bool) -> bool:
        """Store feedback, by the roles of `cfl import`, and say whether any of it was new."""
        with self._journal.transaction():
            if (found := self._journal.recall(id)) is None:
                raise UnknownId(
                    f"No response of the last {FEEDBACK_DAYS} days has this id. For older ones, "
                    "use cfl import."
                )
            shown, old = found
            try:
                changes = self._changes(cells, shown, old, in_utf_16)
            except ValueError as error:
                raise CflError(f"The feedback is refused: {error}.") from None
            if changes:
                self._journal.amend(id, old | changes)
                self._journal.add("feedback", {"id": id, **changes})
        return bool(changes)

    def _changes(
        self, cells: Mapping[str, Any], shown: str, old: Mapping[str, Any], in_utf_16: bool
    ) -> dict[str, Any]:
        new = {}
        if not math.isnan(reward := self._scale(cells.get("reward"), False)):
            new["reward"] = reward if old.get("reward", reward) == reward else _refuse()
        for kind in (kind for kind in KINDS if kind.roles[0] in cells):
            if (value := kind.read(cells)) is not None:
                value = kind.attached(value, shown, in_utf_16)
                new[kind.column] = kind.merged(old.get(kind.column, value), value, _refuse)
        if not new:
            raise ValueError("it has no reward, correction or spans")
        changes = {name: value for name, value in new.items() if old.get(name) != value}
        if is_blank(cells.get("rater")):
            return changes
        credits = (RATER if name == "reward" else EDITOR for name in changes)
        return changes | dict.fromkeys(credits, as_id(cells["rater"]))

    def waiting(self) -> int:
        return self._journal.waiting()

    def flush(self) -> None:
        with self._writing:
            transfer(self._journal, self.folder.url, self._scale.signature)
            self.problem = None

    def _flush_regularly(self) -> None:
        while not self._closing.wait(FLUSH_SECONDS):
            try:
                with self._writing:
                    if not self._closing.is_set():
                        self.flush()
            except Exception as error:
                self.problem = f"Rows wait in the journal: {first_line(error)}"
                warn(self.problem)

    def close(self) -> None:
        with self._writing, self._opened:
            self._closing.set()
            self.flush()


def _refuse(*_: Any) -> NoReturn:
    raise Contradiction("This response already has other feedback of that kind, which stands.")


def _scale(manifest: Manifest, given: Sequence[float] | None) -> RewardScale:
    """As given, or else as the log remembers."""
    if manifest.reward is None:
        earlier = (step.get("reward_range") for step in reversed(manifest.history))
        return RewardScale.of(given or next(filter(None, earlier), None), (), False)
    stored = Scale.of([manifest])
    if given and tuple(given) != (stored.worst, stored.best):
        raise CflError(
            f"The log's ratings run from {stored.worst:g} to {stored.best:g}. "
            f"Leave out --reward-range. Or: {ELSEWHERE}"
        )
    return RewardScale(stored.worst, stored.best)


def _check_can_continue(log: Log, mode: str, models: Sequence[Model]) -> None:
    if log.rows and log.manifest.mode != mode:
        raise CflError(
            f"{log} is {log.manifest.mode}, and these rows would be {mode}: that takes "
            f"{'no ' * log.is_stochastic}--explore or --baseline. {ELSEWHERE}"
        )
    texts = {model.policy.decoder.writes_text for model in models}
    if len(texts | ({log.has_candidates} if log.rows else set())) > 1:
        raise CflError(f"A router cannot share a log with a model that writes text. {ELSEWHERE}")


def _split(last: Split | None, versions: Sequence[str]) -> Split | None:
    is_running = last is not None and last.until is None
    if last and is_running and [last.policy, last.baseline] == versions:
        return last
    if len(versions) > 1:
        return Split(versions[0], versions[1], time.time())
    return replace(last, until=time.time()) if last and is_running else last


def _row(shown: Shown, has_lists: bool) -> dict[str, Any]:
    candidates, output = shown.request.candidates, shown.output
    entries = [
        {
            "text": c.text,
            "score": float(c.score),
            "features": [
                {"name": str(k), "value": float(v)}
                for k, v in c.features.items()
                if math.isfinite(v)
            ],
            "token_ids": _ids(c.token_ids),
            "system": c.system,
            "probability": chance,
        }
        for c, chance in zip_longest(candidates, shown.chances or ())
    ]
    return {
        "x": shown.request.text,
        "y": output.text,
        "log_propensity": output.log_prob,
        "token_ids": _ids(output.token_ids),
        "candidates": entries if has_lists else None,
        SYSTEM: output.system,
        VERSION: shown.version,
    }


def _ids(token_ids: Sequence[int] | None) -> list[int] | None:
    """An id that no shard could hold must fail now, and not jam the journal."""
    return None if token_ids is None else array("i", token_ids).tolist()
