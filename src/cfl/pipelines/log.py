"""`cfl log`."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import islice
from typing import Any

from cfl.checks import checks_arguments
from cfl.errors import CflError, warn
from cfl.feedback.base import UserErrors
from cfl.feedback.registry import KINDS
from cfl.feedback.simulated_log import Recorder, write_shards
from cfl.feedback.simulated_users import SimulatedUsers
from cfl.logging.appending import append_run, check_can_add, has_done
from cfl.logging.authors import version_of
from cfl.logging.corpus import Corpus
from cfl.logging.engine_names import check_names_mean_the_same
from cfl.logging.feedback.kinds import rows_with_feedback
from cfl.logging.glossary_files import add_glossary
from cfl.logging.kept_columns import is_reserved
from cfl.logging.manifest import ADDING_FOLDER, Manifest
from cfl.logging.schema import CHANCES, PRICE, SECONDS, SYSTEM
from cfl.logging.store import Log
from cfl.policies.calls import counts_calls
from cfl.policies.drawing import Exploration
from cfl.policies.flaws import warn_of_flaws
from cfl.policies.gibbs import CALIBRATION_INPUTS
from cfl.policies.loading import check_lists_are_given, open_only_policy
from cfl.policies.policy import Policy
from cfl.policies.variants import decoder_alone, with_ranker
from cfl.records import Input
from cfl.reports.advice import command_after_logging
from cfl.reports.commands.log import LogResult
from cfl.rewards.simulated import Simulation
from cfl.runtime.devices import mixed_precision
from cfl.runtime.forks import in_forks
from cfl.runtime.progress import chunks
from cfl.runtime.workers import Mapper, Workers
from cfl.settings.logs import LogSettings, SimulatedUserFields
from cfl.storage.folder import Folder
from cfl.storage.formats import POLICY_FOLDER, ROUTED, digest, is_log
from cfl.storage.jobs import is_finished, lock_output


@checks_arguments
@counts_calls
def log(settings: LogSettings) -> LogResult:
    """Run a policy over sources, and write what it showed as a log, or add it to one."""
    _check_choices(settings)
    corpus = Corpus(settings.source, settings.reference, settings.nbest, settings.systems)
    start = open_only_policy(settings.policy, settings.device, settings.decoding, corpus.has_lists)
    add_glossary(start, settings.glossary, settings.decoding)
    _check_sampling(start, corpus, settings)
    check_lists_are_given(start, corpus.has_lists)
    job = settings.job("log", corpus.fingerprint(), start.fingerprint())
    out = Folder(settings.out)
    if not (is_log(settings.out) and is_finished(out)):
        return _write_log(out, corpus, start, job, settings)
    # The new rows first become a log of their own, inside the one that they are to join.
    earlier, run = Log(settings.out), f"{ADDING_FOLDER}-{digest(job)[:12]}"
    if has_done(earlier, job):
        warn(f"{out} already holds the result of this command, so there is nothing to do.")
    else:
        version = version_of(settings.policy, start)
        if not is_finished(out / run):
            _write_log(out / run, corpus, start, job, settings, earlier=earlier)
        append_run(earlier, Log((out / run).url), version)
    out.remove(run)
    written = Log(settings.out)
    return replace(_summary(written), added=written.rows - earlier.rows or None)


def _write_log(
    folder: Folder,
    corpus: Corpus,
    start: Policy,
    job: dict[str, Any],
    settings: LogSettings,
    earlier: Log | None = None,
) -> LogResult:
    rater = settings.fill(Simulation).rater()
    users = _simulated_users(settings)
    is_routed = start.support == ROUTED
    explores = bool(settings.explore) or (is_routed and not start.engines)
    stochastic = settings.mode == "stochastic" or (settings.mode is None and explores)
    with lock_output(folder.url, job) as output, mixed_precision(settings.mixed_precision):
        size = settings.shard_rows
        count, systems = _count_shards_and_engines(corpus, size)
        if count == 0:
            raise CflError(f"{settings.source} is empty.")
        if settings.source is None and not is_log(settings.nbest):
            warn("Without --source, no feature can compare an output with its source.")
        field_values = settings.decoding.get("field_values", {})
        start.expect(item for item, _ in corpus)
        policy, head = _logging_policy(start, corpus, settings)
        filled = list(users.shares) if users else []
        if is_routed and start.router:
            systems = sorted(start.router.engine_names)
        if systems:
            filled.append(SYSTEM)
        manifest = Manifest(
            mode="stochastic" if stochastic else "deterministic",
            support=policy.support if stochastic or is_routed else "one",
            shards=[],
            policy=policy.describe(),
            seed=settings.seed,
            reward=rater.signature if rater and settings.rated else None,
            kept=dict.fromkeys(field_values, "text"),
            history=[job],
            filled=sorted(filled),
            systems=systems,
        )
        if earlier:
            check_can_add(earlier, manifest)
            check_names_mean_the_same(earlier.manifest, policy)
        recorder = Recorder(policy, stochastic, rater, settings.seed, users, field_values)
        portions = recorder.shard_inputs(folder, corpus, head, size)
        only_ranks = policy.needs_lists and not is_log(corpus.nbest)
        locally: Mapper = partial(in_forks, expected=count) if only_ranks else map
        shards = write_shards(
            folder, settings.fill(Workers).map(recorder, portions, locally), count
        )
        policy.save(folder / POLICY_FOLDER)
        filled += _filled_call_columns(policy)
        replace(manifest, shards=shards, filled=sorted(filled)).write(folder)
        written = Log(folder.url)
        result = _summary(written)
        output.finish(result)
    tables = (table.to_pydict() for table in written.tables(["x", "y", "token_ids"]))
    rows = (row for t in tables for row in zip(t["x"], t["y"], t["token_ids"], strict=True))
    warn_of_flaws(policy, rows)
    return result


def _filled_call_columns(policy: Policy) -> list[str]:
    description = policy.describe()
    has_prices = any(engine["price"] for engine in description.get("engines", ()))
    return [CHANCES, SECONDS, *[PRICE] * has_prices] if policy.support == ROUTED else []


def _count_shards_and_engines(corpus: Corpus, size: int) -> tuple[int | None, list[str]]:
    """Reading the corpus through also finds any fault in it before the slow work starts."""
    if corpus.nbest is not None and not is_log(corpus.nbest):
        # Reading an n-best file is itself the slow work.
        return None, []
    count, engines = 0, set[str | None]()
    for pairs in chunks(corpus, size):
        count += 1
        engines.update(entry.system for item, _ in pairs for entry in item.candidates)
    return count, sorted(filter(None, engines))


def _check_choices(settings: LogSettings) -> None:
    if settings.policy is None and not (settings.nbest or settings.systems):
        raise CflError(
            "Give --policy NAME to decode the sources, their lists with --nbest FILE, or each "
            "engine's outputs with --system NAME=FILE."
        )
    if settings.explore and settings.mode == "deterministic":
        raise CflError("A deterministic log does not explore. Leave out --mode or --explore.")
    for name in settings.decoding.get("field_values", ()):
        if is_reserved(name):
            raise CflError(f"--field {name}: a log has a column of that name. Choose another.")


def _check_sampling(start: Policy, corpus: Corpus, settings: LogSettings) -> None:
    if settings.sampler == "network":
        if settings.mode != "stochastic" or corpus.has_lists or settings.alpha or settings.explore:
            raise CflError(
                "--sampler network needs --mode stochastic, and no --nbest, --alpha or --explore."
            )
        return
    ignores_temperature = settings.temperature and not start.decoder.samples_lists
    if ignores_temperature or settings.top_k or settings.top_p:
        raise CflError(
            "--temperature, --top-k and --top-p need --sampler network. For lists, use --alpha."
        )


def _simulated_users(settings: LogSettings) -> SimulatedUsers | None:
    options = settings.changed_flags(*[field.name for field in fields(SimulatedUserFields)])
    if not options:
        return None
    if settings.reference is None:
        raise CflError(f"{options[0]} shapes simulated feedback. Give --reference FILE.")
    if settings.junk and not settings.corrected:
        raise CflError("--junk spoils corrections. Give their share with --corrected.")
    if (settings.missed_errors or settings.false_marks) and not settings.marked:
        raise CflError(
            "--missed-errors and --false-marks spoil marks. Give their share with --marked."
        )
    shares = {kind.column: getattr(settings, kind.simulated_by) for kind in KINDS}
    shares = {column: share for column, share in shares.items() if share}
    return SimulatedUsers(settings.rated, shares, settings.fill(UserErrors))


def _logging_policy(
    start: Policy, corpus: Corpus, settings: LogSettings
) -> tuple[Policy, Sequence[Input]]:
    """The policy, and the first inputs if they had to be decoded to set it up."""
    if settings.sampler == "list":
        head = [item for item, _ in islice(corpus, CALIBRATION_INPUTS)]
        policy, decoded = with_ranker(start, head, settings.alpha)
        policy.draw = Exploration(settings.explore or 1.0)
        return policy, decoded
    network = start.neural_decoder
    if network is None:
        raise CflError("--sampler network needs a network as --policy.")
    # Nothing is truncated unless this very command asks for it.
    network.decoding = replace(network.decoding, top_k=settings.top_k, top_p=settings.top_p)
    if network.decoding.truncates:
        warn(
            "Truncated sampling gives some outputs probability 0, so this log lacks support: "
            "it can say nothing of a policy that produces them."
        )
    return decoder_alone(start), []


def _summary(written: Log) -> LogResult:
    rewards = (table["reward"].drop_null().to_numpy() for table in written.tables(["reward"]))
    total = sum(shard.sum() for shard in rewards)
    return LogResult(
        out=str(written),
        rows=written.rows,
        rated=written.rated,
        mode=written.manifest.mode,
        mean_reward=float(total / written.rated) if written.rated else None,
        reward=written.manifest.reward,
        feedback=rows_with_feedback(written),
        next_command=command_after_logging(written),
    )
