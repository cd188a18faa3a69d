"""Answering requests, with the id and the propensity that a log needs, and writing that log."""

import math
import secrets
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

from cfl.checks import check, check_records, checks_arguments
from cfl.errors import CflError, Outage, warn
from cfl.logging.authors import NO_MODEL
from cfl.logging.store import Log
from cfl.policies.decoder import checked_lists
from cfl.policies.protocols import PolicyLike
from cfl.records import Candidate, Input, ServerAddress
from cfl.serving.batching import Batcher
from cfl.serving.choosing import Shown, choose
from cfl.serving.feedback import Feedback
from cfl.serving.lanes import Lanes, size_of
from cfl.serving.live_log import LiveLog
from cfl.serving.opening import existing_log
from cfl.serving.rows import new_id
from cfl.serving.served_models import (
    ServedModels,
    followed_lineup,
    named_lineup,
    resumed_lineup,
    started_with,
    steps_of,
)
from cfl.serving.upkeep import start_upkeep
from cfl.settings.shipping import ServeSettings
from cfl.texts import in_words

Status = Literal["ok", "behind", "stalled"]


@dataclass(frozen=True)
class Response:
    id: str
    x: str
    y: str
    propensity: float
    log_propensity: float
    system: str | None = None
    """The engine that wrote `y` or, from a router, the one to call."""
    model_version: str | None = None


class Server:
    """Shows the policy's best output, or at the rate `explore` a sample from its list.

    With `out`, it writes a log. Every method is safe to call from several threads.
    """

    @checks_arguments
    def __init__(self, settings: ServeSettings) -> None:
        self._swapping = threading.Lock()
        self._latest: list[Input] = []
        self._all_lanes = weakref.WeakSet[Batcher[Input, Shown, Response]]()
        named = (settings.policy, settings.baseline)
        self._addresses = [one for one in named if isinstance(one, ServerAddress)]
        log = existing_log(settings)
        is_named = any(one is not None for one in named)
        if log and steps_of(log.manifest) and not is_named:
            served = resumed_lineup(settings, log)
        else:
            served = named_lineup(settings, log)
        seed = secrets.randbits(63) if settings.seed is None else settings.seed
        self._generator = served.models[0].policy.generator(seed)
        self.log = None if settings.out is None else LiveLog(settings.out, settings.journal)
        if self.log is None:
            self._serve(served)
            return
        try:
            self._serve(_started(self.log, served, is_named))
            self.log.watch()
        except BaseException:
            self.log.release()
            raise
        self._closer = weakref.finalize(self, self.log.close)
        start_upkeep(self.log, weakref.WeakMethod(self._follow))

    @property
    def served(self) -> ServedModels:
        return self._lanes.served

    @property
    def versions(self) -> list[str]:
        """Of the policy, and of the baseline if there is one."""
        return self.served.versions

    @property
    def status(self) -> Status:
        if self.log and self.log.problems:
            return "behind"
        return "stalled" if self._lanes.is_stalled else "ok"

    @property
    def queued(self) -> int:
        return sum(map(len, list(self._all_lanes)))

    @property
    def is_busy(self) -> bool:
        return any(lane.busy_seconds for lane in list(self._all_lanes))

    def respond(
        self,
        source: str,
        candidates: Sequence[Candidate] = (),
        context: Mapping[str, str | float | None] | None = None,
    ) -> Response:
        """Give `candidates` if your own decoder wrote them. `context` holds the kept columns."""
        check(source, str, "source")
        check_records(candidates, Candidate, "candidates")
        if candidates:
            checked_lists([candidates], 1)
        request = Input(source, candidates, context=context or {})
        if (seconds := self.time_limit(request)) is None:
            # In the caller's thread, which a user's own decoder may depend on.
            size = size_of(request)
            return self._lanes.lane_for(request, size).ask(request, size)
        wait([answer := self.submit(request)], seconds)
        self.give_up(answer)
        return answer.result()

    def submit(self, request: Input) -> Future[Response]:
        size = size_of(request)
        return self._lanes.lane_for(request, size).submit(request, size)

    def time_limit(self, request: Input) -> float | None:
        """How long to wait for its answer. Giving up frees nothing of a model that runs here."""
        is_remote = self._lanes.waits_for_upstream and not request.candidates
        return self.served.settings.timeout if is_remote else None

    def give_up(self, answer: Future[Response]) -> None:
        """Raises, unless the answer is there or is being logged."""
        if answer.cancel():
            seconds = self.served.settings.timeout
            raise Outage(f"The chat server gave no answer within the --timeout of {seconds:g} s.")

    def feedback(
        self,
        id: str,
        reward: float | None = None,
        *,
        correction: str | None = None,
        spans: Sequence[Mapping[str, Any]] | None = None,
        rater: str | int | None = None,
        offsets: Literal["code-points", "utf-16"] = "code-points",
        replace: bool = False,
    ) -> bool:
        """Store feedback on a response, and say whether it was new.

        With `replace`, it takes the place of other feedback of its kind, which the row keeps too.
        """
        check(id, str, "id")
        check(correction, str | None, "correction")
        if self.log is None:
            raise CflError("This server writes no log. Give its settings an `out`.")
        feedback = Feedback(reward, correction, spans, rater, offsets == "utf-16", replace)
        return self.log.give(id, feedback)

    def swap(self, policy: PolicyLike | None, baseline: PolicyLike | None = None) -> None:
        """Serve another policy. The present one answers until that is ready, or if it fails.

        Either may be a version that the log has served. A `policy` of None is no model.
        """
        with self._swapping:
            settings = replace(
                self.served.settings, policy=policy, baseline=baseline, reward_range=None
            )
            served = named_lineup(settings, self.log.stored() if self.log else None)
            self._trust_own_addresses(served)
            if latest := list(self._latest):
                try:
                    choose(served.models, latest, served.models[0].policy.generator(0))
                except CflError as error:
                    raise CflError(f"The new model fails on the latest request: {error}") from None
            if self.log:
                self.log.begin(served, is_swap=True)
            self._serve(served)

    def knows(self, name: str) -> bool:
        """Whether `swap` takes this name without looking for a model elsewhere."""
        authors = self.log.stored().manifest.authors if self.log else []
        return name == NO_MODEL or name in (author.version for author in authors)

    def flush(self) -> None:
        """Move all rows and feedback to the log's shards now."""
        if self.log:
            self.log.flush()

    def close(self) -> None:
        if self.log:
            self._closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _trust_own_addresses(self, served: ServedModels) -> None:
        """A later model may call the chat server that this one was started with."""
        for model in served.models:
            model.policy.decoder.trust(self._addresses)

    def _serve(self, served: ServedModels) -> None:
        self._trust_own_addresses(served)
        has_lists = served.models[0].policy.router is None
        commit = partial(_commit, self.log, self._latest, has_lists)
        self._lanes = Lanes(served, self._generator, commit)
        self._all_lanes.update(self._lanes)

    def _follow(self, log: Log) -> None:
        """Change to whatever another server of the log has changed to."""
        if log.manifest.history[-1]["command"] == "forget":
            # A swap would send that request to a model again.
            self._latest.clear()
        if self.served.is_as_in(steps_of(log.manifest)[-1]):
            return
        with self._swapping:
            # This server may have swapped in the meantime.
            log = Log(log.folder.url)
            if not self.served.is_as_in(steps_of(log.manifest)[-1]):
                self._serve(followed_lineup(self.served.settings, log))


def _started(log: LiveLog, served: ServedModels, is_named: bool) -> ServedModels:
    """Note the line-up in the log, unless that knows it. Returns the one to serve."""
    has_peers, stored = log.has_other_servers(), log.stored()
    steps, settings = steps_of(stored.manifest), served.settings
    is_restart = bool(steps) and (not is_named or served.versions == started_with(stored.manifest))
    if has_peers and is_restart and served.versions != steps[-1]["versions"]:
        # A replica that comes back must not undo a swap for all the others.
        if is_named:
            warn(
                f"The log's other servers have changed to {in_words(steps[-1]['versions'])}, so "
                "this one serves that too. To go back, use PUT /policy."
            )
        served = resumed_lineup(settings, stored)
    if not (is_restart and served.is_as_in(steps[-1]) and log.takes(settings.reward_range)):
        log.begin(served, is_swap=False)
    elif not (has_peers and log.is_in_step()):
        log.flush()
    return served


def _commit(
    log: LiveLog | None, latest: list[Input], has_lists: bool, chosen: Sequence[Shown]
) -> list[Response]:
    ids = [new_id() for _ in chosen]
    if log:
        log.record(ids, chosen, has_lists)
    latest[:] = [chosen[-1].asked]
    return [
        Response(
            id,
            shown.request.text,
            shown.output.text,
            math.exp(shown.output.log_prob),
            shown.output.log_prob,
            shown.output.system,
            shown.version,
        )
        for id, shown in zip(ids, chosen, strict=True)
    ]
