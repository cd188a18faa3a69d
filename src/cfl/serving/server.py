"""Answering requests, with the id and the propensity that a log needs, and writing that log."""

import math
import secrets
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self

from cfl.checks import check, check_records, checks_arguments
from cfl.errors import CflError, Outage, warn
from cfl.feedback.evidence import as_evidence, without_broken_streams
from cfl.logging.authors import NO_MODEL
from cfl.logging.current import open_log
from cfl.logging.forgotten import forgotten_rows
from cfl.logging.manifest import model_changes
from cfl.logging.store import Log
from cfl.policies.decoder import checked_lists
from cfl.policies.proposals import unedited
from cfl.policies.protocols import PolicyLike
from cfl.policies.routed.policy import RoutedPolicy
from cfl.records import Call, Candidate, Input, ServerAddress
from cfl.serving.background import Tasks, start_background_threads
from cfl.serving.batching import Batcher, request_size
from cfl.serving.choosing import Shown, choose
from cfl.serving.feedback import ReceivedFeedback, store_feedback
from cfl.serving.journal_setup import existing_log
from cfl.serving.live_log import LiveLog
from cfl.serving.model_history import record_models, start_serving
from cfl.serving.queues import RequestQueues
from cfl.serving.routing.routed_model import RoutedModel
from cfl.serving.routing.watched_file import WatchedFile
from cfl.serving.rows import new_id
from cfl.serving.served_models import (
    ServedModels,
    open_current_models,
    open_last_served_models,
    open_named_models,
)
from cfl.settings.shipping import ServeSettings
from cfl.storage.formats import is_engines_file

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
    unedited: str | None = None
    """The output that a memory or a glossary made `y` of, if one did."""
    call: Call = field(default_factory=Call, compare=False)
    """Its tokens, price and time."""


class Server:
    """Shows the policy's best output, or at the rate `explore` a sample from its list.

    With `out`, it writes a log. Every method is safe to call from several threads.
    """

    @checks_arguments
    def __init__(self, settings: ServeSettings) -> None:
        self._swap_lock = threading.Lock()
        # At most one. The queues share this list, since a reference to the server would stop it
        # from closing when it is dropped.
        self._latest_request: list[Input] = []
        self._all_queues = weakref.WeakSet[Batcher[Input, Shown, Response]]()
        self._forgotten_runs = 0
        named = (settings.policy, settings.baseline)
        self._addresses: list[str] = [name for name in named if isinstance(name, ServerAddress)]
        self._file = WatchedFile(str(settings.policy)) if is_engines_file(settings.policy) else None
        self._last_entry_read = 0
        log = existing_log(settings)
        is_named = any(name is not None for name in named)
        if log and model_changes(log.manifest) and not is_named:
            served = open_last_served_models(settings, log)
        else:
            served = open_named_models(settings, log)
        self._trust_own_addresses(served)
        seed = secrets.randbits(63) if settings.seed is None else settings.seed
        self._generator = served.models[0].policy.generator(seed)
        self.log = None if settings.out is None else LiveLog(settings.out, settings.journal)
        if self.log is None:
            self._serve(served)
            return
        try:
            self._serve(start_serving(self.log, served, is_named))
            self.log.watch()
        except BaseException:
            self.log.release()
            raise
        self._closer = weakref.finalize(self, self.log.close)
        tasks = Tasks(self._follow_log, self._remember, self._follow_file, self._follow_ratings)
        start_background_threads(self.log, tasks)

    @property
    def served(self) -> ServedModels:
        return self._queues.served

    @property
    def versions(self) -> list[str]:
        """The version of the policy, and that of the baseline if there is one."""
        return self.served.versions

    @property
    def status(self) -> Status:
        if self.log and self.log.problems:
            return "behind"
        return "stalled" if self._queues.is_stalled else "ok"

    @property
    def queued(self) -> int:
        return sum(map(len, list(self._all_queues)))

    @property
    def is_busy(self) -> bool:
        return any(queue.busy_seconds for queue in list(self._all_queues))

    def respond(
        self,
        source: str,
        candidates: Sequence[Candidate] = (),
        context: Mapping[str, str | float | None] | None = None,
    ) -> Response:
        """Choose an output for the source, and return it once it is logged.

        Give `candidates` if your own decoder wrote them. `context` has the kept columns.
        """
        check(source, str, "source")
        check_records(candidates, Candidate, "candidates")
        if candidates:
            checked_lists([candidates], 1)
        request = Input(source, candidates, context=context or {})
        seconds = self.time_limit(request)
        if seconds is None:
            self._check_before_paying(request)
            # In the caller's thread, which a user's own decoder may depend on.
            size = request_size(request)
            return self._queues.queue_for(request, size).ask(request, size)
        answer = self.submit(request)
        wait([answer], seconds)
        self.give_up(answer)
        return answer.result()

    def submit(self, request: Input) -> Future[Response]:
        """As `respond`, without waiting. Raises Outage if the request's queue is full."""
        self._check_before_paying(request)
        size = request_size(request)
        return self._queues.queue_for(request, size).submit(request, size)

    def _check_before_paying(self, request: Input) -> None:
        if self.log and self.calls_servers and not request.candidates:
            self.log.check_fields(request.context)

    @property
    def calls_servers(self) -> bool:
        return self._queues.calls_chat_server or bool(self.served.engines)

    def shares(self, context: Mapping[str, str | float | None] | None = None) -> dict[str, float]:
        """Give each engine's chance of getting a new user's request with these kept fields."""
        model = self.served.models[0]
        request = Input("", context=context or {})
        return model.traffic.shares(request) if isinstance(model, RoutedModel) else {}

    def time_limit(self, request: Input) -> float | None:
        """Give the seconds to wait for a chat server. Giving up on a local model frees nothing."""
        is_remote = self._queues.calls_chat_server and not request.candidates
        # A stream is given up on when it pauses for that long.
        is_streamed = request.caller and request.caller.show
        return self.served.settings.timeout if is_remote and not is_streamed else None

    def give_up(self, answer: Future[Response]) -> None:
        """Cancel the request and raise Outage, unless its answer is there or is being logged."""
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
        feedback = ReceivedFeedback(
            reward, correction, spans, rater, in_utf_16=offsets == "utf-16", replaces=replace
        )
        return store_feedback(self.log, id, feedback)

    def swap(self, policy: PolicyLike | None, baseline: PolicyLike | None = None) -> None:
        """Serve another policy. The present one answers until that is ready, or if it fails.

        Either may be a version that the log has served. A `policy` of None is no model.
        """
        with self._swap_lock:
            settings = replace(
                self.served.settings, policy=policy, baseline=baseline, reward_range=None
            )
            served = open_named_models(settings, self.log.stored() if self.log else None)
            self._trust_own_addresses(served)
            latest = list(self._latest_request)
            if latest and not served.engines:
                try:
                    choose(served.models, latest, served.models[0].policy.generator(0))
                except CflError as error:
                    raise CflError(f"The new model fails on the latest request: {error}") from None
            if self.log:
                record_models(self.log, served, is_swap=True)
            self._serve(served)

    def knows(self, name: str) -> bool:
        """Whether `swap` takes this name without looking for a model elsewhere."""
        authors = self.log.stored().manifest.authors if self.log else []
        return name == NO_MODEL or name in (author.version for author in authors)

    def flush(self) -> None:
        """Move all rows and feedback to the log's shards now, and let them count at once."""
        if self.log:
            self.log.flush()
            self._remember()
            self._follow_ratings()

    def close(self) -> None:
        if self.log:
            self._closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _trust_own_addresses(self, served: ServedModels) -> None:
        """A later model may call the chat servers that the user has named to this one."""
        for model in served.models:
            model.policy.decoder.trust(self._addresses)
            if isinstance(model.policy, RoutedPolicy):
                model.policy.decoder.connect()
                self._addresses += {s.address for s in model.policy.decoder.servers}

    def _serve(self, served: ServedModels) -> None:
        self._trust_own_addresses(served)
        self._remember(served)
        self._follow_ratings(served)
        has_lists = served.models[0].policy.writes_texts
        commit = partial(_commit, self.log, self._latest_request, has_lists)
        self._queues = RequestQueues(served, self._generator, commit)
        self._all_queues.update(self._queues)

    def _remember(self, served: ServedModels | None = None) -> None:
        """Bring the models' memories up to date with the log."""
        models = (served or self.served).models
        memories = [model.memory for model in models if model.memory]
        if self.log and memories:
            log = without_broken_streams(open_log(self.log.folder.url))
            for memory in memories:
                memory.refresh(log)

    def _follow_ratings(self, served: ServedModels | None = None) -> None:
        """Bring the engines' shares up to date with the log, if anything has been written."""
        model = (served or self.served).models[0]
        if self.log and isinstance(model, RoutedModel):
            last = self.log.journal.state().last
            if served or last != self._last_entry_read:
                model.traffic.refresh(as_evidence(open_log(self.log.folder.url)))
                self._last_entry_read = last

    def _follow_file(self) -> None:
        """Serve the engines file anew once it is edited. A wrong one changes nothing."""
        if self._file and self._file.has_changed():
            try:
                self.swap(self._file.path)
            except Outage:
                raise
            except CflError as error:
                warn(f"{error} The engines stay as they were.")

    def _follow_log(self, log: Log) -> None:
        """Change to whatever another server of the log has changed to."""
        if log.manifest.history[-1]["command"] == "forget":
            # A swap would send that request to a model again.
            self._latest_request.clear()
        if len(log.manifest.forgotten) > self._forgotten_runs:
            for model in self.served.models:
                model.forget(forgotten_rows(log))
            self._remember()
            self._forgotten_runs = len(log.manifest.forgotten)
        if self.served.match(model_changes(log.manifest)[-1]):
            return
        with self._swap_lock:
            # This server may have swapped in the meantime.
            log = Log(log.folder.url)
            if not self.served.match(model_changes(log.manifest)[-1]):
                self._serve(open_current_models(self.served.settings, log))


def _commit(
    log: LiveLog | None, latest: list[Input], has_lists: bool, chosen: Sequence[Shown]
) -> list[Response]:
    callers = [shown.original_request.caller for shown in chosen]
    ids = [caller.id if caller else new_id() for caller in callers]
    if log:
        log.record(ids, chosen, has_lists)
    latest[:] = [replace(chosen[-1].original_request, caller=None)]
    return list(map(_response, ids, chosen))


def _response(id: str, shown: Shown) -> Response:
    original = unedited(shown.request, shown.output.text)
    return Response(
        id,
        x=shown.request.text,
        y=shown.output.text,
        propensity=math.exp(shown.output.log_prob),
        log_propensity=shown.output.log_prob,
        system=shown.output.system,
        model_version=shown.version,
        unedited=original.text if original else None,
        call=shown.output.call or Call(),
    )
