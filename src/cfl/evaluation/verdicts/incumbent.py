"""What the user would go on running without a new model, less its exploration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import pyarrow as pa

from cfl.errors import CflError
from cfl.evaluation.study.alternatives import CandidateLists
from cfl.evaluation.study.filters import RowFilter, columns_read_by, passing
from cfl.evaluation.study.sampling import sample_tables
from cfl.evaluation.study.study import Study
from cfl.evaluation.weighting.rule_targets import EngineMix, FirstCandidate, UsualChoice
from cfl.evaluation.weighting.targets import OutputsTarget, PolicyTarget, Target, is_outputs_file
from cfl.logging.manifest import Author
from cfl.logging.memory_history import is_served_with_memory
from cfl.logging.store import Log
from cfl.policies.decoder import lists_key
from cfl.policies.loading import open_baseline
from cfl.policies.policy import Policy
from cfl.policies.protocols import PolicyLike
from cfl.policies.trained_on import TrainedOn
from cfl.records import Location
from cfl.storage.folder import Folder, display_name
from cfl.storage.formats import POLICY, policy_folder
from cfl.texts import in_words, loose_name

FIRST_CANDIDATE = "the application's first candidate"
USUAL_CHOICE = "the application's usual choice"
MIX, AS_LOGGED = "today's mix of engines", "what the log showed"
SAMPLED_SHARDS, SAMPLED_ROWS = 4, 5000
# A rule describes the application if it holds on this share of the requests.
NEARLY_ALL = 0.97


@dataclass(frozen=True)
class Incumbent:
    """What a target must beat."""

    name: str
    """What a sentence calls it."""
    target: Target | None = None
    """None where it is judged by the logged ratings as they are."""
    filters: Sequence[RowFilter] = ()
    """The rows on which it can be judged as it runs today."""
    engine: str | None = None
    """Its name, where it is one engine."""
    is_first_candidate: bool = False
    is_named_by_user: bool = False
    trained_on: TrainedOn = field(default_factory=TrainedOn)


@dataclass(frozen=True)
class BaselineOptions:
    """How a policy that is compared with is opened and run."""

    device: str
    decoding: Mapping[str, Any]
    target: Policy | None
    """A baseline that was never saved takes its decoding settings from this one."""
    samples: bool = False
    seed: int = 0
    target_sources: Location | None = None
    only_prompts: bool = False
    """Whether it runs without its memory and glossary, as the target then does."""


def find_incumbent(
    study: Study, baseline: PolicyLike | None, options: BaselineOptions
) -> Incumbent:
    """Return the `baseline` if one is given, and else what wrote the newest log's latest rows.

    The table in docs/verdicts.md lists the cases.
    """
    if baseline is not None:
        return replace(_from_baseline(study, baseline, options), is_named_by_user=True)
    log = study.logs.newest
    if log.is_routed and study.availability and not _is_learned(log):
        return _from_engines_file(study)
    author = _latest_author(log)
    if author is None:
        return _from_rows(study)
    if is_served_with_memory(log.manifest) and not options.only_prompts:
        # That memory changed with each correction, so only the logged chances describe it.
        usual = UsualChoice(study.alternatives) if log.is_stochastic else None
        return Incumbent("what the server showed, with its memory", usual)
    if author.folder is not None:
        return _from_stored_policy(study, author, policy_folder(log.folder, author.folder), options)
    # Without lists it was a router, which format version 3 did not store.
    return _first_candidate(study) if log.has_candidates else _from_rows(study)


def single_engine(study: Study, name: str) -> Incumbent:
    """Return the incumbent that sends every request to this engine."""
    target = EngineMix(study.alternatives, {name: 1.0})
    return Incumbent(f"{name} alone", target, study.where_offered([name]), engine=name)


def engine_named(study: Study, name: object) -> str | None:
    """Return the log's engine that has this name, perhaps in another spelling."""
    engines = study.logs.systems
    if not isinstance(name, str):
        return None
    if name in engines:
        return name
    return next((engine for engine in engines if loose_name(engine) == loose_name(name)), None)


def _from_baseline(study: Study, baseline: PolicyLike, options: BaselineOptions) -> Incumbent:
    if is_outputs_file(baseline):
        outputs = OutputsTarget(cast(Location, baseline), options.target_sources, study.logs.rows)
        return Incumbent(outputs.name, outputs)
    may_be_engine = isinstance(baseline, str) and study.logs.systems and "/" not in baseline
    if may_be_engine and not Folder(cast(str, baseline)).has():
        if engine := engine_named(study, baseline):
            return single_engine(study, engine)
        raise CflError(
            f"--baseline {baseline} is no model, file or engine. The log's engines are "
            f"{in_words(study.logs.systems)}."
        )
    return _opened_policy(study, display_name(baseline, "the baseline"), baseline, options)


def _latest_author(log: Log) -> Author | None:
    """While a server tests a new model, the old one is still the incumbent."""
    manifest, split = log.manifest, log.manifest.split
    if split and split.until is None:
        return next(author for author in manifest.authors if author.version == split.baseline)
    if manifest.authors:
        return manifest.authors[-1]
    return Author(None, manifest.policy, manifest.policy_folder) if manifest.policy else None


def _from_stored_policy(
    study: Study, author: Author, folder: Folder, options: BaselineOptions
) -> Incumbent:
    """The policy is loaded only where the logged rows cannot tell what it would show."""
    logs = study.logs
    with POLICY.read(folder) as header:
        reranks = bool(header.get("features") or header.get("stages"))
        trained_on = TrainedOn.read(folder, header)
    if logs.newest.manifest.written_by == "serve":
        name = f"the serving model ({author.version})"
    elif study.availability and not reranks:
        return _from_rows(study)
    elif not reranks and lists_key(author.policy) is None:
        name = "the decoder's first candidate"
    else:
        name = f"the model that wrote {logs.newest}"
    if not logs.are_stochastic:
        return Incumbent(name)
    writers = [log.manifest.policy for log in logs]
    writers += [writer.policy for log in logs for writer in log.manifest.authors]
    if options.samples and all(writer == author.policy for writer in writers):
        return Incumbent(f"the samples of {logs.newest}", trained_on=trained_on)
    has_its_lists = study.alternatives.has_texts and len(set(map(lists_key, writers))) == 1
    if has_its_lists and not (reranks or options.samples):
        return replace(_first_candidate(study), name=name, trained_on=trained_on)
    return _opened_policy(study, name, folder.url, options)


def _opened_policy(
    study: Study, name: str, location: PolicyLike, options: BaselineOptions
) -> Incumbent:
    policy = open_baseline(location, options.device, options.decoding, options.target)
    policy.only_prompts |= options.only_prompts
    target = PolicyTarget(policy, options.samples, options.seed)
    return Incumbent(name, target, study.as_today(policy.engines), trained_on=policy.trained_on)


def _is_learned(log: Log) -> bool:
    with POLICY.read(policy_folder(log.folder, log.manifest.policy_folder)) as header:
        return bool(header["features"])


def _from_engines_file(study: Study) -> Incumbent:
    """Its first engine, unless a server has moved the traffic on."""
    moved = _from_rows(study)
    if moved.name == MIX or moved.engine not in (None, *study.present_engines):
        return single_engine(study, study.present_engines[0])
    return moved


def _first_candidate(study: Study) -> Incumbent:
    target = FirstCandidate(CandidateLists())
    return Incumbent(FIRST_CANDIDATE, target, study.in_latest_period(), is_first_candidate=True)


def _from_rows(study: Study) -> Incumbent:
    """Where the log does not store its policy, the latest propensities describe it."""
    availability = study.availability
    if study.logs.are_stochastic and (usual := _usual_choice(study)):
        return usual
    if availability is None:
        return Incumbent(AS_LOGGED)
    if availability.favourite and not study.same_sources:
        return single_engine(study, availability.favourite)
    mix = EngineMix(study.alternatives, availability.latest_shares)
    # A mix that never changed is just what the log showed.
    target = mix if availability.changes else None
    return Incumbent(MIX, target, study.as_today(mix.engines))


def _usual_choice(study: Study) -> Incumbent | None:
    """None unless nearly every request had one output that was far likelier than any other."""
    rule, latest = UsualChoice(study.alternatives), study.in_latest_period()
    tables = sample_tables(
        study.logs if latest else study.logs.with_logs([study.logs.newest]),
        [*rule.columns(), *columns_read_by(latest)],
        wanted=lambda table: passing(latest, table),
        rows=SAMPLED_ROWS,
        shards=SAMPLED_SHARDS,
    )
    sample = pa.concat_tables(table.select(rule.columns()) for table in tables)
    if not len(sample):
        return None
    usual = study.alternatives.usual_outputs(sample)
    if usual.share < NEARLY_ALL:
        return None
    shares = usual.engines.to_pandas().value_counts(normalize=True)
    if study.availability and len(shares) and shares.iloc[0] >= NEARLY_ALL:
        return single_engine(study, shares.index[0])
    if usual.first_in_list >= NEARLY_ALL * len(sample):
        return _first_candidate(study)
    return Incumbent(USUAL_CHOICE, rule, latest)
