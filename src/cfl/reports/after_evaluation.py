"""The command to run after a verdict. `evaluate` and `report` give the same advice."""

from cfl.evaluation.verdicts.assessment import BETTER, CANNOT_TELL, Assessment
from cfl.evaluation.weighting.targets import PolicyTarget, Target, is_outputs_file
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.store import Log
from cfl.policies.decoder import lists_key
from cfl.reports.advice import (
    add_ratings_command,
    command,
    learn_command,
    log_arguments,
    review_command,
    translate_command,
)


def to_learn_from(logs: RatedLogs) -> str:
    """Return the command that learns from the same rows."""
    return learn_command(log_arguments(logs), logs.newest.can_start_learning)


def after_verdict(
    assessment: Assessment,
    logs: RatedLogs,
    policy: object = None,
    outputs: object = None,
    baseline: object = None,
    target: Target | None = None,
) -> str:
    """Return the next command, given what the user named and the target that it was opened as."""
    log, engines = logs.newest, (target and target.engines) or logs.systems
    needs_lists = log.has_candidates and lists_key(log.manifest.policy) is None
    if isinstance(target, PolicyTarget) and target.policy.only_edits:
        needs_lists, engines = True, engines or ["engine"]
    if assessment.verdict == BETTER and policy:
        return translate_command(policy, needs_lists, engines)
    if assessment.verdict != CANNOT_TELL:
        return to_learn_from(logs)
    if not (policy or outputs):
        return add_ratings_command(str(log))
    # A review cannot run an engine, but it can run the policy that wrote the log.
    if baseline is None or baseline in logs.systems:
        baseline = str(log) if log.manifest.policy else None
    return review_command(policy or outputs, baseline, needs_lists, engines=engines)


def after_served_test(assessment: Assessment, log: Log) -> str:
    """Return the command that serves the winner of the log's A/B test, if there is one."""
    split = log.manifest.split
    if split is None or assessment.verdict == CANNOT_TELL:
        return ""
    winner = split.policy if assessment.verdict == BETTER else split.baseline
    folder = next(author.folder for author in log.manifest.authors if author.version == winner)
    return command("serve", "--policy", f"{log}/{folder}" if folder else winner, "--out", str(log))


def after_review(assessment: Assessment, review: Log) -> str:
    """Return the command that ships a review's winner, or gets it the ratings that it lacks."""
    made_by = review.manifest.history[0]
    needs_lists = bool(made_by["nbest"])
    if assessment.verdict != CANNOT_TELL:
        winner = made_by["policy" if assessment.verdict == BETTER else "baseline"]
        return "" if is_outputs_file(winner) else translate_command(winner, needs_lists)
    if review.rated < review.rows:
        return add_ratings_command(str(review))
    sources = (assessment.rows + (assessment.ratings_needed or 0)) // 2
    return review_command(made_by["policy"], made_by["baseline"], needs_lists, sources)
