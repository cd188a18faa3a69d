"""The two ways to choose among engines, and all that differs between them."""

import torch

from cfl.errors import CflError
from cfl.evaluation.verdicts.no_verdict import reason_for_no_verdict
from cfl.feedback.rated_logs import RatedLogs
from cfl.feedback.screened import ScreenedFeedback
from cfl.policies.gibbs import GibbsRanker, GibbsRouter
from cfl.policies.policy import Policy

Feedback = tuple[list[RatedLogs], list[ScreenedFeedback]]
"""The logs under each kind of rating, and each kind of feedback that grades whole lists."""


class OutputChoice:
    """Every engine is called, and the policy shows one of their outputs."""

    name, reads_outputs = "engines", True

    def __init__(self, device: torch.device) -> None:
        self.ranker = GibbsRanker(device=device)
        self.policy = Policy(ranker=self.ranker)

    def feedback(self, logs: RatedLogs) -> Feedback:
        grading = [screened.for_views(logs.logs) for screened in logs.screened_feedback]
        return _usable([logs]), grading


class Routing:
    """The policy picks the one engine to call, so other feedback counts as implied ratings."""

    name, reads_outputs = "router", False

    def __init__(self, logs: RatedLogs, device: torch.device) -> None:
        self.ranker = GibbsRouter(logs.systems, device=device)
        self.policy = Policy(router=self.ranker)

    def feedback(self, logs: RatedLogs) -> Feedback:
        others = [other for other in logs.screened_feedback if other.kind is not logs.implying_kind]
        usable = _usable([logs, *map(logs.rated_by, others)])
        if not usable:
            raise CflError(f"{logs.newest} cannot teach a router. {reason_for_no_verdict(logs)}")
        return usable, []


def task_for(logs: RatedLogs, device: torch.device) -> OutputChoice | Routing:
    """Return a choice among outputs if the logs have every engine's, and otherwise routing."""
    if logs.has_candidates:
        return OutputChoice(device)
    if any(log.has_candidates for log in logs):
        raise CflError("Only some of these logs hold every engine's output. Give one kind.")
    return Routing(logs, device)


def _usable(ratings: list[RatedLogs]) -> list[RatedLogs]:
    return [logs for logs in ratings if logs.rated and not logs.have_only_wrong_outputs]
