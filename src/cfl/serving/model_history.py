"""What a log's history says of the models that serve it, and recording a change of them."""

import time
from collections.abc import Sequence
from dataclasses import replace

from cfl.errors import CflError, warn
from cfl.logging.authors import store_author, with_author
from cfl.logging.engine_names import check_names_mean_the_same
from cfl.logging.manifest import ABSplit, Manifest, model_changes
from cfl.logging.scale import served_range
from cfl.logging.store import Log
from cfl.serving.journal_setup import ELSEWHERE
from cfl.serving.live_log import LiveLog
from cfl.serving.served_models import ServedModels, open_last_served_models
from cfl.storage.formats import ROUTED
from cfl.texts import in_words


def start_serving(log: LiveLog, served: ServedModels, is_named: bool) -> ServedModels:
    """Record a starting server's models in the log, unless it knows them, and give those to serve.

    `is_named` says that the settings named the models, and did not leave them to the log.
    """
    has_peers = log.journal.database.has_servers()
    stored = log.stored()
    changes, settings = model_changes(stored.manifest), served.settings
    is_restart = bool(changes) and (not is_named or served.versions == _last_named(stored.manifest))
    if has_peers and is_restart and served.versions != changes[-1]["versions"]:
        # A replica that comes back must not undo a swap for all the others.
        if is_named:
            warn(
                f"The log's other servers have changed to {in_words(changes[-1]['versions'])}, so "
                "this one serves that too. To go back, use PUT /policy."
            )
        served = open_last_served_models(settings, stored)
    is_recorded = is_restart and served.match(changes[-1])
    if not is_recorded or _is_new_range(settings.reward_range, log.stored().manifest):
        record_models(log, served, is_swap=False)
    elif not (has_peers and log.is_in_sync()):
        log.flush()
    return served


def record_models(log: LiveLog, served: ServedModels, is_swap: bool) -> None:
    """Copy the models into the log, and record that they write its rows from now on."""
    mode, support = ("stochastic", "candidates") if served.is_random else ("deterministic", "one")
    if served.engines:
        support = ROUTED
    with log.writer() as writer:
        writer.flush(merge_late=not is_swap)
        with writer.change() as change:
            _check_can_continue(change.existing_log, mode, served)
            manifest = change.existing_log.manifest
            # The last author is the log's policy, so the baseline goes first.
            for model in reversed(served.models):
                author = store_author(log.folder, model.version, model.policy)
                manifest = with_author(manifest, author)
            step = served.as_history_step(is_swap) | {"time": time.time()}
            split = _split_after(change.existing_log, served.versions)
            history = [*manifest.history, step]
            change.commit(
                replace(manifest, mode=mode, support=support, split=split, history=history)
            )
        writer.resume_feedback()


def _last_named(manifest: Manifest) -> list[str]:
    """The versions that were last named on a server's command line."""
    for step in reversed(model_changes(manifest)):
        if not step.get("is_swap") and (step["policy"] or step["baseline"]):
            return step["versions"]
    return []


def _is_new_range(reward_range: Sequence[float] | None, manifest: Manifest) -> bool:
    return reward_range is not None and list(reward_range) != list(served_range(manifest) or ())


def _check_can_continue(log: Log, mode: str, served: ServedModels) -> None:
    if log.rows and log.manifest.mode != mode:
        options = "no --explore or --baseline" if log.is_stochastic else "--explore or --baseline"
        raise CflError(
            f"{log} is {log.manifest.mode}, and these rows would be {mode}: that takes "
            f"{options}. {ELSEWHERE}"
        )
    if log.rows and log.is_routed != bool(served.engines):
        raise CflError(f"An engines file cannot share a log with another policy. {ELSEWHERE}")
    if log.rows:
        check_names_mean_the_same(log.manifest, served.models[0].policy)
    writes_text = {model.policy.router is None for model in served.models}
    if log.rows:
        writes_text.add(log.has_candidates)
    if len(writes_text) > 1:
        raise CflError(f"A router cannot share a log with a model that writes text. {ELSEWHERE}")
    wanted, known = served.settings.reward_range, served_range(log.manifest)
    if wanted and known and log.manifest.reward and list(wanted) != list(known):
        raise CflError(
            f"The log's ratings run from {known[0]:g} to {known[1]:g}. "
            f"Leave out --reward-range. Or: {ELSEWHERE}"
        )


def _split_after(log: Log, versions: Sequence[str]) -> ABSplit | None:
    """The log's latest A/B test once these versions serve: the same, a new one, or an ended one."""
    running = log.running_split
    if running and [running.policy, running.baseline] == versions:
        return running
    if len(versions) > 1:
        return ABSplit(versions[0], versions[1], since=time.time())
    return replace(running, until=time.time()) if running else log.manifest.split
