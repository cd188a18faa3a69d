"""The models that a server runs: opening them, naming them, and finding them in its log."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cfl.errors import CflError
from cfl.logging.authors import NO_MODEL, version_of
from cfl.logging.forgotten import forgotten_rows
from cfl.logging.glossary_files import add_glossary
from cfl.logging.manifest import Author, HistoryStep, model_changes
from cfl.logging.memory_history import remembered_client_column
from cfl.logging.store import Log
from cfl.policies.decoder import lists_key
from cfl.policies.loading import open_baseline, open_policy
from cfl.policies.policy import Policy
from cfl.policies.protocols import PolicyLike
from cfl.policies.remembering import memory_of
from cfl.policies.routed.policy import RoutedPolicy
from cfl.records import ServerAddress
from cfl.serving.choosing import ServedModel, calls_one_arm
from cfl.serving.live_memory import LiveMemory, live_stage
from cfl.serving.routing.routed_model import RoutedModel
from cfl.settings.shipping import ServeSettings
from cfl.storage.formats import POLICY_FOLDER, ROUTED, is_log, policy_folder

# For engines it is a floor, above which their shares explore by themselves.
DEFAULT_EXPLORE, DEFAULT_FLOOR = 0.1, 0.05
# The options that belong to one server's machine, and not to the model that all of them run.
LOCAL_OPTIONS = ("server", "concurrency", "field_values")
# Those in which all servers of a log follow the latest change.
SHARED_OPTIONS = ("explore", "alpha", "field_values", "memory", "memory_by", "examples")


@dataclass(frozen=True)
class ServedModels:
    models: Sequence[ServedModel]
    """The policy, and the baseline if there is one."""
    settings: ServeSettings

    @property
    def versions(self) -> list[str]:
        return [model.version for model in self.models]

    @property
    def engines(self) -> Sequence[str]:
        return self.models[0].engines

    @property
    def is_random(self) -> bool:
        return bool(self.settings.explore) or len(self.models) > 1

    def as_history_step(self, is_swap: bool) -> HistoryStep:
        more = {"reward": "reward", "versions": self.versions, "is_swap": is_swap}
        if calls_one_arm(self.models):
            more["calls_one_arm"] = True
        return self.settings.job("serve") | more

    def match(self, step: HistoryStep) -> bool:
        """Say whether that step of a log's history names these versions and options."""
        ours = self.as_history_step(is_swap=False)
        theirs = {"versions": step["versions"], **_shared_options(step)}
        return all(ours[key] == value for key, value in theirs.items())


def _shared_options(step: HistoryStep) -> dict[str, Any]:
    """The steps of an earlier cfl lack the options of the memory."""
    return {key: step.get(key, False if key == "memory" else None) for key in SHARED_OPTIONS}


def open_named_models(settings: ServeSettings, log: Log | None) -> ServedModels:
    """Open the models that the settings name. Each may be a version that the log has served."""
    if settings.memory and settings.memory_by is None and log:
        settings = replace(settings, memory_by=remembered_client_column(log.manifest))
    origins = [_locate(settings.policy, log)]
    if settings.baseline is not None:
        origins.append(_locate(settings.baseline, log))
    policies = _open_policies([origin for origin, _ in origins], settings, settings.decoding)
    if settings.explore is None:
        changes = model_changes(log.manifest) if log else []
        default = DEFAULT_FLOOR if policies[0].support == ROUTED else DEFAULT_EXPLORE
        settings = replace(settings, explore=changes[-1]["explore"] if changes else default)
    add_glossary(policies[0], settings.glossary, settings.decoding)
    if log and log.manifest.forgotten:
        for policy in policies:
            if saved := memory_of(policy.stages):
                policy.put_stage(saved.without(forgotten_rows(log)))
    versions = [
        _version(origin, author, policy)
        for (origin, author), policy in zip(origins, policies, strict=True)
    ]
    if len(set(versions)) < len(versions):
        versions[1] += "-baseline"
    return _as_served(policies, versions, settings)


def open_last_served_models(settings: ServeSettings, log: Log) -> ServedModels:
    """Open the models that the log served last. Options in the settings override the log's."""
    step = model_changes(log.manifest)[-1]
    versions = step["versions"]
    if log.rows and not log.has_candidates and not log.author_of(versions[0]).folder:
        raise CflError(f"A router wrote {log}. Name it again with --policy.")
    settings = replace(
        settings,
        policy=versions[0],
        baseline=versions[1] if len(versions) > 1 else None,
        alpha=settings.alpha or step["alpha"],
        field_values=settings.field_values or step["field_values"],
    )
    served = open_named_models(settings, log)
    # The history must not say that the user named them.
    return replace(served, settings=replace(served.settings, policy=None, baseline=None))


def open_current_models(settings: ServeSettings, log: Log) -> ServedModels:
    """Open the models that another server of the log has changed to, with that server's options."""
    step = model_changes(log.manifest)[-1]
    settings = replace(settings, **_shared_options(step))
    copies = [_copy_in(log, log.author_of(version)) for version in step["versions"]]
    decoding = {key: value for key, value in settings.decoding.items() if key in LOCAL_OPTIONS}
    return _as_served(_open_policies(copies, settings, decoding), step["versions"], settings)


def _as_served(
    policies: Sequence[Policy], versions: Sequence[str], settings: ServeSettings
) -> ServedModels:
    models = []
    for policy, version in zip(policies, versions, strict=True):
        policy.decoder.give_up_after(settings.timeout)
        memory = None
        if settings.memory:
            memory = LiveMemory(live_stage(policy, settings.memory_by, settings.examples))
        model = _served_model(policy, version, settings, memory)
        model.chain.configure_stages(settings.decoding)
        if stage := memory_of(model.chain.stages):
            stage.build_index()
        models.append(model)
    return ServedModels(models, settings)


def _served_model(
    policy: Policy, version: str, settings: ServeSettings, memory: LiveMemory | None
) -> ServedModel:
    if not isinstance(policy, RoutedPolicy):
        return ServedModel(policy, version, settings.explore or 0.0, settings.alpha, memory)
    if settings.baseline is not None:
        raise CflError("Engines share the traffic already. List the other model as one of them.")
    if not settings.explore:
        raise CflError("Engines need an --explore above 0, or the log could compare none of them.")
    return RoutedModel(policy, version, settings.explore, memory, salt=str(settings.seed))


def _open_policies(
    origins: Sequence[PolicyLike | None], settings: ServeSettings, decoding: dict[str, Any]
) -> list[Policy]:
    policy = open_policy(origins[0], settings.device, decoding)
    if len(origins) == 1:
        return [policy]
    return [policy, open_baseline(origins[1], settings.device, decoding, policy)]


def _copy_in(log: Log, author: Author) -> str | None:
    return policy_folder(log.folder, author.folder).url if author.folder else None


def _locate(name: PolicyLike | None, log: Log | None) -> tuple[PolicyLike | None, Author | None]:
    """What to open and, if that is a log's own copy of a model, how the log knows it."""
    if not isinstance(name, str | os.PathLike):
        return name, None
    if log:
        for author in log.manifest.authors:
            if name == author.version:
                return _copy_in(log, author), author
    if name == NO_MODEL and not Path(NO_MODEL).exists():
        return None, None
    return name, _author_at(name)


def _author_at(place: str | os.PathLike[str]) -> Author | None:
    if isinstance(place, ServerAddress):
        return None
    parent, _, name = os.fspath(place).replace(os.sep, "/").rstrip("/").rpartition("/")
    if name.startswith(POLICY_FOLDER) and is_log(parent or "."):
        authors = Log(parent or ".").manifest.authors
        return next((author for author in authors if author.folder == name), None)
    authors = Log(place).manifest.authors if is_log(place) else []
    return authors[-1] if authors else None


def _version(origin: PolicyLike | None, author: Author | None, policy: Policy) -> str:
    """A copy keeps its version, unless it has been told to decode in another way."""
    if author is None or author.version is None:
        return version_of(origin, policy)
    has_same_stages = policy.describe().get("stages") == (author.policy or {}).get("stages")
    if has_same_stages and lists_key(policy.describe()) == lists_key(author.policy):
        return author.version
    return version_of(author.version.rpartition("-")[0], policy)
