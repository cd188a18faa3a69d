"""What the user would go on running without a new model, less its exploration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pyarrow as pa

from cfl.errors import CflError
from cfl.evaluation.filters import RowFilter, columns_of, passing
from cfl.evaluation.outputs import is_outputs_file
from cfl.evaluation.rules import EngineMix, FirstCandidate, LoggedLists, UsualChoice
from cfl.evaluation.study.sampling import sample_of
from cfl.evaluation.study.study import Study
from cfl.evaluation.targets import OutputsTarget, PolicyTarget, Target
from cfl.logging.readers.columns import loose
from cfl.logging.schema import SYSTEM
from cfl.logging.store import Author, Log
from cfl.policies.decoder import lists_key
from cfl.policies.loading import open_baseline
from cfl.policies.policy import Policy
from cfl.policies.protocols import PolicyLike
from cfl.policies.trained_on import TrainedOn
from cfl.records import Location
from cfl.storage.folder import Folder, name_of
from cfl.storage.formats import POLICY, policy_folder
from cfl.texts import in_words

FIRST_CANDIDATE = "the application's first candidate"
USUAL_CHOICE = "the application's usual choice"
MIX, AS_LOGGED = "today's mix of engines", "what the log showed"
SURVEYED_SHARDS, SURVEYED_ROWS = 4, 5000
# A rule describes the application if it holds on this share of the requests.
NEARLY_ALL = 0.97


@dataclass(frozen=True)
class Incumbent:
    name: str
    """As a sentence has it."""
    target: Target | None = None
    """None where it is judged by the logged ratings as they are."""
    filters: Sequence[RowFilter] = ()
    """The rows on which it can be judged as it runs today."""
    engine: str | None = None
    """Where it is one engine."""
    is_first_candidate: bool = False
    trained_on: TrainedOn = field(default_factory=TrainedOn)


@dataclass(frozen=True)
class BaselineOptions:
    """How a policy that is compared with is opened and run."""

    device: str
    decoding: Mapping[str, Any]
    target: Policy | None
    samples: bool = False
    seed: int = 0
    target_sources: Location | None = None

    def open(self, baseline: PolicyLike) -> Policy:
        return open_baseline(baseline, self.device, self.decoding, self.target)


def find_incumbent(
    study: Study, baseline: PolicyLike | None, opening: BaselineOptions
) -> Incumbent:
    """The `baseline` if one is given, and otherwise what wrote the newest log's latest rows."""
    if baseline is not None:
        return _given(study, baseline, opening)
    log, author = study.logs.newest, _latest_author(study.logs.newest)
    if author is None:
        return _from_rows(study)
    if author.folder is None and not log.has_candidates:
        # Format version 3 stored no router.
        return _from_rows(study)
    if author.folder is None:
        return _first_candidate(study, FIRST_CANDIDATE, TrainedOn())
    folder = policy_folder(log.folder, author.folder)
    with POLICY.read(folder) as header:
        reranks, trained_on = bool(header.get("features")), TrainedOn.read(folder, header)
    is_served = log.manifest.written_by == "serve"
    if study.availability and not reranks and not is_served:
        return _from_rows(study)
    name = f"the serving model ({author.version})" if is_served else f"the model that wrote {log}"
    if not reranks and lists_key(author.policy) is None and not is_served:
        name = "the decoder's first candidate"
    writers = [each.manifest.policy for each in study.logs]
    writers += [one.policy for each in study.logs for one in each.manifest.authors]
    if not study.logs.are_stochastic:
        return Incumbent(name)
    if opening.samples and all(writer == author.policy for writer in writers):
        return Incumbent(f"the samples of {log}", trained_on=trained_on)
    has_own_lists = study.logs.has_candidates and len(set(map(lists_key, writers))) == 1
    if has_own_lists and not (reranks or opening.samples):
        return _first_candidate(study, name, trained_on)
    return _policy(study, name, opening.open(folder.url), opening)


def single_engine(study: Study, name: str) -> Incumbent:
    target = EngineMix(study.logs.has_candidates, {name: 1.0})
    return Incumbent(f"{name} alone", target, study.where_offered([name]), engine=name)


def engine_named(study: Study, given: object) -> str | None:
    engines = study.logs.systems
    if not isinstance(given, str):
        return None
    if given in engines:
        return given
    return next((name for name in engines if loose(name) == loose(given)), None)


def _given(study: Study, baseline: PolicyLike, opening: BaselineOptions) -> Incumbent:
    name = name_of(baseline, "the baseline")
    if is_outputs_file(baseline):
        outputs = OutputsTarget(cast(Location, baseline), opening.target_sources, study.logs.rows)
        return Incumbent(outputs.name, outputs)
    if isinstance(baseline, str) and study.logs.systems and "/" not in baseline:
        engine, is_folder = engine_named(study, baseline), Folder(baseline).has()
        if engine and not is_folder:
            return single_engine(study, engine)
        if not is_folder:
            raise CflError(
                f"--baseline {baseline} is no model, file or engine. The log's engines are "
                f"{in_words(study.logs.systems)}."
            )
    return _policy(study, name, opening.open(baseline), opening)


def _policy(study: Study, name: str, policy: Policy, opening: BaselineOptions) -> Incumbent:
    target = PolicyTarget(policy, opening.samples, opening.seed)
    return Incumbent(name, target, study.as_today(policy.engines), trained_on=policy.trained_on)


def _latest_author(log: Log) -> Author | None:
    """While a server tests a new model, the old one is still the incumbent."""
    manifest = log.manifest
    if manifest.split and manifest.split.until is None:
        return next(one for one in manifest.authors if one.version == manifest.split.baseline)
    if manifest.authors:
        return manifest.authors[-1]
    return Author(None, manifest.policy, manifest.policy_folder) if manifest.policy else None


def _first_candidate(study: Study, name: str, trained_on: TrainedOn) -> Incumbent:
    target, filters = FirstCandidate(True, trained_on), study.in_latest_period()
    return Incumbent(name, target, filters, is_first_candidate=True, trained_on=trained_on)


def _from_rows(study: Study) -> Incumbent:
    """Where the log does not hold its policy, the latest propensities describe it."""
    availability, logs = study.availability, study.logs
    if logs.are_stochastic and (usual := _usual_choice(study)):
        return usual
    if availability is None:
        return Incumbent(AS_LOGGED)
    if availability.favourite and not study.crossed:
        return single_engine(study, availability.favourite)
    mix = EngineMix(logs.has_candidates, availability.latest_shares)
    target = mix if availability.changes else None
    return Incumbent(MIX, target, study.as_today(mix.engines))


def _usual_choice(study: Study) -> Incumbent | None:
    """Where nearly every request had one output that was far likelier than any other."""
    logs, latest = study.logs, study.in_latest_period()
    rule = UsualChoice(logs.has_candidates)
    tables = sample_of(
        logs.read_as([logs.newest]) if not latest else logs,
        [*rule.columns(), *columns_of(latest)],
        lambda table: passing(latest, table),
        SURVEYED_ROWS,
        SURVEYED_SHARDS,
    )
    table = pa.concat_tables(one.select(rule.columns()) for one in tables)
    if not len(table):
        return None
    if logs.has_candidates:
        lists = LoggedLists.of(table)
        is_usual = lists.is_usual
        covered, engines = is_usual.sum() / len(table), lists.entries.field("system")
        is_first = lists.is_first[is_usual].sum() >= NEARLY_ALL * len(table)
    else:
        is_usual, engines, is_first = rule.of_shown(table) > 0, table[SYSTEM], False
        weights = is_usual / np.exp(table["log_propensity"].to_numpy()).clip(min=0.5)
        covered = weights.mean() + 3 * weights.std() / np.sqrt(len(table)) * is_usual.any()
    if covered < NEARLY_ALL:
        return None
    shares = engines.filter(is_usual).to_pandas().value_counts(normalize=True)
    if study.availability and len(shares) and shares.iloc[0] >= NEARLY_ALL:
        return single_engine(study, shares.index[0])
    if is_first:
        return _first_candidate(study, FIRST_CANDIDATE, TrainedOn())
    return Incumbent(USUAL_CHOICE, rule, latest)
