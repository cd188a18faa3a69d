"""The models that a server runs: opening them, naming them, and finding them in its log."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cfl.errors import CflError
from cfl.logging.authors import NO_MODEL, version_of
from cfl.logging.store import Author, Log, Manifest
from cfl.policies.decoder import lists_key
from cfl.policies.loading import open_baseline, open_policy
from cfl.policies.policy import Policy
from cfl.policies.protocols import PolicyLike
from cfl.records import ServerAddress
from cfl.serving.choosing import Model
from cfl.settings.shipping import ServeSettings
from cfl.storage.formats import POLICY_FOLDER, is_log, policy_folder

EXPLORE = 0.1
# The options that belong to one server's machine, and not to the model that all of them run.
OWN_OPTIONS = ("server", "concurrency", "field_values")
Step = dict[str, Any]
"""An entry of a log's history."""


@dataclass(frozen=True)
class ServedModels:
    models: Sequence[Model]
    """The policy, and the baseline if there is one."""
    settings: ServeSettings

    @property
    def versions(self) -> list[str]:
        return [model.version for model in self.models]

    @property
    def is_random(self) -> bool:
        return bool(self.settings.explore) or len(self.models) > 1

    def as_step(self, is_swap: bool) -> Step:
        more = {"reward": "reward", "versions": self.versions, "is_swap": is_swap}
        return self.settings.job("serve") | more

    def is_as_in(self, step: Step) -> bool:
        own = self.as_step(False)
        return all(
            own[key] == step[key] for key in ("versions", "explore", "alpha", "field_values")
        )


def steps_of(manifest: Manifest) -> list[Step]:
    """Those that said which models serve from then on."""
    return [step for step in manifest.history if "versions" in step]


def started_with(manifest: Manifest) -> list[str]:
    """The versions that were last named on a server's command line."""
    starts = (step for step in reversed(steps_of(manifest)) if not step.get("is_swap"))
    return next((step["versions"] for step in starts if step["policy"] or step["baseline"]), [])


def named_lineup(settings: ServeSettings, log: Log | None) -> ServedModels:
    """The models that the settings name. Each may also be a version that the log has served."""
    if settings.explore is None:
        earlier = steps_of(log.manifest) if log else []
        settings = replace(settings, explore=earlier[-1]["explore"] if earlier else EXPLORE)
    given = [settings.policy] if settings.baseline is None else [settings.policy, settings.baseline]
    sources = [_source_of(one, log) for one in given]
    policies = _opened([source for source, _ in sources], settings, settings.decoding)
    versions = [_version(*source, policy) for source, policy in zip(sources, policies, strict=True)]
    if len(set(versions)) < len(versions):
        versions[1] += "-baseline"
    return _lineup(policies, versions, settings)


def resumed_lineup(settings: ServeSettings, log: Log) -> ServedModels:
    """The models that the log served last, as they were, but for what the settings say."""
    step = steps_of(log.manifest)[-1]
    policy, *baseline = step["versions"]
    if log.rows and not log.has_candidates and not _author(log, policy).folder:
        raise CflError(f"A router wrote {log}. Name it again with --policy.")
    resumed = replace(
        settings,
        alpha=settings.alpha or step["alpha"],
        field_values=settings.field_values or step["field_values"],
    )
    found = named_lineup(replace(resumed, policy=policy, baseline=next(iter(baseline), None)), log)
    return replace(found, settings=replace(found.settings, policy=None, baseline=None))


def followed_lineup(settings: ServeSettings, log: Log) -> ServedModels:
    """Just what another server of the log has changed to."""
    step = steps_of(log.manifest)[-1]
    settings = replace(settings, **{key: step[key] for key in ("explore", "alpha", "field_values")})
    sources = [_copy_in(log, _author(log, version)) for version in step["versions"]]
    decoding = {key: value for key, value in settings.decoding.items() if key in OWN_OPTIONS}
    return _lineup(_opened(sources, settings, decoding), step["versions"], settings)


def _lineup(
    policies: Sequence[Policy], versions: Sequence[str], settings: ServeSettings
) -> ServedModels:
    models = []
    for policy, version in zip(policies, versions, strict=True):
        policy.decoder.give_up_after(settings.timeout)
        models.append(Model(policy, version, settings.explore or 0.0, settings.alpha))
    return ServedModels(models, settings)


def _opened(
    sources: Sequence[PolicyLike | None], settings: ServeSettings, decoding: dict[str, Any]
) -> list[Policy]:
    policy = open_policy(sources[0], settings.device, decoding)
    baselines = (open_baseline(one, settings.device, decoding, policy) for one in sources[1:])
    return [policy, *baselines]


def _author(log: Log, version: str) -> Author:
    return next(author for author in log.manifest.authors if author.version == version)


def _copy_in(log: Log, author: Author) -> str | None:
    return policy_folder(log.folder, author.folder).url if author.folder else None


def _source_of(
    given: PolicyLike | None, log: Log | None
) -> tuple[PolicyLike | None, Author | None]:
    """What to open, and how a log knows it, if it is a log's own copy of a model."""
    if not isinstance(given, str | os.PathLike):
        return given, None
    for author in log.manifest.authors if log else ():
        if log and given == author.version:
            return _copy_in(log, author), author
    if given == NO_MODEL and not Path(NO_MODEL).exists():
        return None, None
    return given, _author_at(given)


def _author_at(place: str | os.PathLike[str]) -> Author | None:
    if isinstance(place, ServerAddress):
        return None
    parent, _, name = os.fspath(place).replace(os.sep, "/").rstrip("/").rpartition("/")
    if name.startswith(POLICY_FOLDER) and is_log(parent or "."):
        authors = Log(parent or ".").manifest.authors
        return next((author for author in authors if author.folder == name), None)
    return next(reversed(Log(place).manifest.authors), None) if is_log(place) else None


def _version(source: PolicyLike | None, author: Author | None, policy: Policy) -> str:
    """A copy keeps its version, unless it has been told to decode in another way."""
    if author is None or author.version is None:
        return version_of(source, policy)
    if lists_key(policy.describe()) == lists_key(author.policy):
        return author.version
    return version_of(author.version.rpartition("-")[0], policy)
