"""`cfl log`."""

from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import islice
from typing import Any

from cfl.checks import checks_arguments
from cfl.errors import CflError, warn
from cfl.feedback.base import UserErrors
from cfl.feedback.registry import KINDS
from cfl.feedback.simulated_log import Recorder
from cfl.feedback.simulated_users import SimulatedUsers
from cfl.logging.authors import version_of
from cfl.logging.corpus import Corpus
from cfl.logging.days import add_day, check_can_add, has_done
from cfl.logging.feedback.kinds import rows_with_feedback
from cfl.logging.readers.columns import loose
from cfl.logging.schema import SCHEMA, SYSTEM
from cfl.logging.store import DAY_FOLDER, Log, Manifest
from cfl.policies.drawing import Exploration
from cfl.policies.flaws import warn_of_flaws
from cfl.policies.gibbs import CALIBRATION_INPUTS
from cfl.policies.loading import check_lists_are_given, check_lists_are_used, open_policy
from cfl.policies.policy import Policy
from cfl.policies.variants import decoder_alone, with_ranker
from cfl.records import Input
from cfl.reports.advice import to_use
from cfl.reports.commands.log import LogResult
from cfl.rewards.simulated import Simulation
from cfl.runtime.devices import mixed_precision
from cfl.runtime.progress import chunks
from cfl.runtime.workers import Workers
from cfl.settings.logs import LogSettings, Responds
from cfl.storage.folder import Folder
from cfl.storage.formats import POLICY_FOLDER, digest, is_log
from cfl.storage.jobs import claim_output, is_finished


@checks_arguments
def log(settings: LogSettings) -> LogResult:
    """Run a policy over sources, and write what it showed as a log, or add it to one."""
    _check_choices(settings)
    corpus = Corpus(settings.source, settings.reference, settings.nbest, settings.systems)
    start = open_policy(settings.policy, settings.device, settings.decoding)
    _check_sampling(start, settings)
    check_lists_are_used(start, corpus.has_lists)
    check_lists_are_given(start, corpus.has_lists)
    job, out = settings.job("log", corpus.fingerprint(), start.fingerprint()), Folder(settings.out)
    if not (is_log(settings.out) and is_finished(out)):
        return _record(out, corpus, start, job, settings)
    earlier, day = Log(settings.out), f"{DAY_FOLDER}-{digest(job)[:12]}"
    if has_done(earlier, job):
        warn(f"{out} already holds the result of this command, so there is nothing to do.")
    else:
        version = version_of(settings.policy, start)
        if not is_finished(out / day):
            _record(out / day, corpus, start, job, settings, earlier)
        add_day(earlier, Log((out / day).url), version)
    out.remove(day)
    written = Log(settings.out)
    return replace(_summary(written), added=written.rows - earlier.rows or None)


def _record(
    folder: Folder,
    corpus: Corpus,
    start: Policy,
    job: dict[str, Any],
    settings: LogSettings,
    earlier: Log | None = None,
) -> LogResult:
    rater, users = settings.pick(Simulation).rater(), _simulated_users(settings)
    stochastic = settings.mode == "stochastic" or (settings.mode is None and bool(settings.explore))
    with claim_output(folder.url, job) as claim, mixed_precision(settings.mixed_precision):
        size = settings.shard_rows
        count, systems = _survey(corpus, size)
        if count == 0:
            raise CflError(f"{settings.source} is empty.")
        if settings.source is None and not is_log(settings.nbest):
            warn("Without --source, no feature can compare an output with its source.")
        given = settings.decoding.get("field_values", {})
        policy, head = _logging_policy(start, corpus, settings)
        manifest = Manifest(
            "stochastic" if stochastic else "deterministic",
            policy.support if stochastic else "one",
            [],
            policy.describe(),
            settings.seed,
            rater.signature if rater and settings.rated else None,
            dict.fromkeys(given, "text"),
            history=[job],
            filled=sorted([*[SYSTEM] * bool(systems), *(users.shares if users else ())]),
            systems=systems,
        )
        if earlier:
            check_can_add(earlier, manifest)
        recorder = Recorder(policy, stochastic, rater, settings.seed, users, given)
        portions = recorder.portions(chunks(corpus, size), head, size)
        shards = recorder.write_shards(folder, portions, count, settings.pick(Workers))
        policy.save(folder / POLICY_FOLDER)
        replace(manifest, shards=shards).write(folder)
        result = _summary(written := Log(folder.url))
        claim.finish(result)
    tables = written.tables(["x", "y", "token_ids"])
    warn_of_flaws(
        policy, (row for t in tables for row in zip(*t.to_pydict().values(), strict=True))
    )
    return result


def _survey(corpus: Corpus, size: int) -> tuple[int | None, list[str]]:
    """The number of shards, and the engines. This finds any fault before the slow work starts."""
    if corpus.nbest is not None and not is_log(corpus.nbest):
        # Reading an n-best file is itself the slow work.
        return None, []
    count, engines = 0, set[str | None]()
    for pairs in chunks(corpus, size):
        count += 1
        engines.update(c.system for item, _ in pairs for c in item.candidates)
    return count, sorted(filter(None, engines))


def _check_choices(settings: LogSettings) -> None:
    has_lists = settings.nbest or settings.systems
    if settings.policy is None and not has_lists:
        raise CflError(
            "Give --policy NAME to decode the sources, their lists with --nbest FILE, or each "
            "engine's outputs with --system NAME=FILE."
        )
    if settings.explore and settings.mode == "deterministic":
        raise CflError("A deterministic log does not explore. Leave out --mode or --explore.")
    for name in settings.decoding.get("field_values", ()):
        if loose(name) in map(loose, SCHEMA.names):
            raise CflError(f"--field {name}: a log has a column of that name. Choose another.")


def _check_sampling(start: Policy, settings: LogSettings) -> None:
    has_lists = settings.nbest or settings.systems
    if settings.sampler == "network":
        if settings.mode != "stochastic" or has_lists or settings.alpha or settings.explore:
            raise CflError(
                "--sampler network needs --mode stochastic, and no --nbest, --alpha or --explore."
            )
    elif (
        (settings.temperature and not start.decoder.samples_lists)
        or settings.top_k
        or settings.top_p
    ):
        raise CflError(
            "--temperature, --top-k and --top-p need --sampler network. For lists, use --alpha."
        )


def _simulated_users(settings: LogSettings) -> SimulatedUsers | None:
    if not (given := settings.given(*(item.name for item in fields(Responds)))):
        return None
    if settings.reference is None:
        raise CflError(f"{given[0]} shapes simulated feedback. Give --reference FILE.")
    if settings.junk and not settings.corrected:
        raise CflError("--junk spoils corrections. Give their share with --corrected.")
    if (settings.missed_errors or settings.false_marks) and not settings.marked:
        raise CflError(
            "--missed-errors and --false-marks spoil marks. Give their share with --marked."
        )
    shares = {kind.column: getattr(settings, kind.simulated_by) for kind in KINDS}
    return SimulatedUsers(
        settings.rated, {k: v for k, v in shares.items() if v}, settings.pick(UserErrors)
    )


def _logging_policy(
    start: Policy, corpus: Corpus, settings: LogSettings
) -> tuple[Policy, Sequence[Input]]:
    """The policy, and the first inputs if they had to be decoded to set it up."""
    if settings.sampler == "list":
        head = [item for item, _ in islice(corpus, CALIBRATION_INPUTS)]
        policy, decoded = with_ranker(start, head, settings.alpha)
        policy.draw = Exploration(settings.explore or 1.0)
        return policy, decoded
    if (network := start.neural_decoder) is None:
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
    total = sum(
        table["reward"].drop_null().to_numpy().sum() for table in written.tables(["reward"])
    )
    mean = float(total / written.rated) if written.rated else None
    manifest = written.manifest
    return LogResult(
        str(written),
        written.rows,
        written.rated,
        manifest.mode,
        mean,
        manifest.reward,
        rows_with_feedback(written),
        next_command=to_use(written),
    )
