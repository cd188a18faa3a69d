"""`cfl inspect`."""

from collections import Counter
from contextlib import closing, suppress

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.estimators.names import estimator_names, objective_names
from cfl.logging.current import open_log
from cfl.logging.feedback.kinds import kinds_in
from cfl.logging.forgotten import ForgottenIds
from cfl.logging.journal.connecting import open_journal_of
from cfl.logging.manifest import PENDING_FOLDER
from cfl.logging.scale import Scale
from cfl.logging.statistics import RepeatCounter, SampledValues
from cfl.logging.store import Log
from cfl.reports.advice import add_ratings_command, learn_command
from cfl.reports.commands.inspect_log import InspectResult
from cfl.runtime.progress import tracked
from cfl.settings.logs import InspectSettings
from cfl.storage.folder import Folder
from cfl.storage.formats import find_policy_damage, policy_folder

# Quantiles and repeats are exact up to this many rows, and come from a sample above it.
SAMPLE_ROWS = 500_000
REPEATS = {"ids": ["id"], "sources": ["x"], "pairs": ["x", "y"]}


@checks_arguments
def inspect_log(settings: InspectSettings) -> InspectResult:
    """Describe a log, and check every shard of it."""
    log = open_log(settings.log)
    manifest = log.manifest
    share = min(1.0, SAMPLE_ROWS / max(log.rows, 1))
    rewards = SampledValues(SAMPLE_ROWS / max(log.rated, 1))
    propensities = SampledValues(share)
    repeats = {name: RepeatCounter(columns, share) for name, columns in REPEATS.items()}
    problems = [
        f"{log}/{name} is not in the manifest. cfl ignores it, but pandas would read it."
        for name in _stray_files(log.folder)
    ]
    problems += _damage_beside_shards(log)
    if manifest.policy is not None:
        problems += find_policy_damage(policy_folder(log.folder, manifest.policy_folder))
    feedback = Counter[str]()
    for shard in tracked(manifest.shards, "checking", len(manifest.shards), "shard"):
        try:
            table = log.read_shard(shard)
        except CflError as error:
            problems.append(str(error))
            continue
        for kind in kinds_in(log):
            feedback[kind.name] += len(table) - table[kind.column].null_count
        rewards.add(table["reward"].drop_null().to_numpy())
        propensities.add(table["propensity"].to_numpy())
        for counter in repeats.values():
            counter.add(table)
    duplicates = {name: counter.count() for name, counter in repeats.items()}
    if duplicates["ids"]:
        problems.append(f"{duplicates['ids']:,} rows repeat an id.")
    has_feedback = log.rated or feedback.total()
    advice = (
        learn_command([str(log)], log.can_start_learning)
        if has_feedback
        else add_ratings_command(str(log))
    )
    return InspectResult(
        log=str(log),
        mode=manifest.mode,
        support=manifest.support,
        reward=manifest.reward,
        shards=len(manifest.shards),
        rows=log.rows,
        rated=log.rated,
        unrated=log.rows - log.rated,
        candidates_a_row=sum(shard.candidates for shard in manifest.shards) / max(log.rows, 1),
        kept=manifest.kept,
        rewards=rewards.spread(),
        propensities=propensities.spread(),
        duplicates=duplicates,
        sampled=share < 1,
        problems=problems,
        learn_with=objective_names(log.is_stochastic) if has_feedback else [],
        evaluate_with=estimator_names(log.is_stochastic) if log.rated else [],
        scale=Scale.of_logs([manifest]),
        next_command=advice,
        systems=manifest.systems,
        feedback=dict(feedback),
    )


def _stray_files(folder: Folder) -> list[str]:
    """A writer may be at work, so a file counts only if it outlasts a reading of the manifest."""
    before = folder.names()
    manifest = Log(folder.url).manifest
    listed = {shard.name for shard in manifest.shards}
    if folder.has(PENDING_FOLDER):
        return []
    lasting = set(before) & set(folder.names())
    return sorted(name for name in lasting - listed if name.endswith(".parquet"))


def _damage_beside_shards(log: Log) -> list[str]:
    problems = []
    try:
        ForgottenIds(log)
    except CflError as error:
        problems.append(str(error))
    # Opening the log has warned of a journal that cannot be reached.
    with suppress(CflError):
        if journal := open_journal_of(log, writes=False):
            with closing(journal):
                if count := journal.count_unreadable():
                    problems.append(f"{count:,} entries of the journal cannot be read.")
    return problems
