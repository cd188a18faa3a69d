"""Answering requests, with the id and the propensity that a log needs, and writing that log."""

import math
import secrets
import threading
import uuid
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from cfl.checks import check, check_records, checks_arguments
from cfl.errors import CflError
from cfl.logging.authors import version_of
from cfl.logging.store import Log
from cfl.policies.base import checked_lists
from cfl.policies.loading import open_baseline, open_policy
from cfl.policies.protocols import PolicyLike
from cfl.records import Candidate, Input
from cfl.serving.batching import Batcher
from cfl.serving.choosing import Model, choose
from cfl.serving.live_log import LiveLog
from cfl.settings.shipping import ServeSettings
from cfl.storage.formats import is_log, policy_folder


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
        self._settings, self._swapping = settings, threading.Lock()
        self._models = self._last_served() or self._opened(settings)
        seed = secrets.randbits(63) if settings.seed is None else settings.seed
        self._generator = self._models[0].policy.generator(seed)
        self._latest: Sequence[Input] = ()
        self.queue = Batcher(self._answer)
        self.log: LiveLog | None = None
        if settings.out is not None:
            self.log = LiveLog(settings.out, settings.explore, settings.reward_range)
            self._closer = weakref.finalize(self, self.log.close)
            try:
                self.log.begin(self._models, settings.job("serve"))
            except CflError:
                self.close()
                raise

    @property
    def versions(self) -> list[str]:
        """Of the policy, and of the baseline if there is one."""
        return [model.version for model in self._models]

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
        return self.queue.ask(Input(source, candidates, context=context or {}))

    def feedback(
        self,
        id: str,
        reward: float | None = None,
        *,
        correction: str | None = None,
        spans: Sequence[Mapping[str, Any]] | None = None,
        rater: str | int | None = None,
        offsets: Literal["code-points", "utf-16"] = "code-points",
    ) -> bool:
        """Store feedback on a response, and say whether it was new."""
        check(id, str, "id")
        if self.log is None:
            raise CflError("This server writes no log. Give its settings an `out`.")
        cells = {"reward": reward, "correction": correction, "spans": spans, "rater": rater}
        return self.log.give(id, cells, offsets == "utf-16")

    def swap(self, policy: PolicyLike, baseline: PolicyLike | None = None) -> None:
        """Serve another policy. The present one answers until that is ready, or if it fails."""
        settings = replace(self._settings, policy=policy, baseline=baseline)
        with self._swapping:
            models = self._opened(settings)
            if latest := self._latest:
                try:
                    choose(models, latest, models[0].policy.generator(0))
                except CflError as error:
                    raise CflError(f"The new model fails on the latest request: {error}") from None
            if self.log:
                self.log.begin(models, settings.job("serve"))
            with self.queue.turn:
                self._models = models

    def flush(self) -> None:
        """Move all rows and feedback to the log's shards now, and not within a minute."""
        if self.log:
            self.log.flush()

    def close(self) -> None:
        if self.log:
            with self.queue.turn:
                self._closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, inputs: Sequence[Input]) -> list[Response]:
        chosen = choose(self._models, inputs, self._generator)
        ids = [uuid.uuid4().hex for _ in inputs]
        if self.log:
            self.log.record(ids, chosen, self._models[0].policy.decoder.writes_text)
        self._latest = inputs[-1:]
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

    def _opened(self, settings: ServeSettings, versions: Sequence[str] = ()) -> list[Model]:
        device, decoding = settings.device, settings.decoding
        policies = [open_policy(settings.policy, device, decoding)]
        if settings.baseline is not None:
            policies.append(open_baseline(settings.baseline, device, decoding, policies[0]))
        names = [*versions] or list(map(version_of, (settings.policy, settings.baseline), policies))
        if len(set(names)) < len(names):
            names[1] += "-baseline"
        return [
            Model(policy, name, settings.explore, settings.alpha)
            for policy, name in zip(policies, names, strict=True)
        ]

    def _last_served(self) -> list[Model]:
        """With no policy named, a server goes on with the models that its log last had."""
        settings = self._settings
        if settings.policy or settings.baseline or settings.out is None or not is_log(settings.out):
            return []
        log = Log(settings.out)
        folders = {one.version: one.folder for one in log.manifest.authors}
        served = (step["versions"] for step in log.manifest.history[::-1] if "versions" in step)
        if not (versions := next(served, None)):
            return []
        if log.rows and not log.has_candidates and not folders[versions[0]]:
            raise CflError(f"A router wrote {log}. Name it again with --policy.")
        saved = (folders[one] and policy_folder(log.folder, folders[one] or "") for one in versions)
        policy, baseline, *_ = [*(one.url if one else None for one in saved), None]
        return self._opened(replace(settings, policy=policy, baseline=baseline), versions)
