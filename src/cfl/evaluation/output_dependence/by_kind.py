"""Which of a log's kinds of feedback show that they depend on the output. Only those teach."""

from dataclasses import dataclass

from cfl.evaluation.output_dependence.marked_words import marks_p_value
from cfl.evaluation.output_dependence.p_values import ERROR_RATE, pairs_p_value
from cfl.feedback.rated_logs import RatedLogs
from cfl.feedback.screened import FeedbackCounts, ScreenedFeedback
from cfl.rewards.base import RewardModel

NO_SIGNAL = "for showing no dependence on the output"


@dataclass(frozen=True)
class OutputDependence:
    """It is true if any kind of feedback depends on the output."""

    in_ratings: bool
    screened_feedback: list[ScreenedFeedback]
    """The other kinds of feedback that do."""
    unused: list[FeedbackCounts]
    """The rest."""
    p_value: float
    """That of the ratings or, where other feedback stands in for them, of that."""

    @classmethod
    def from_logs(
        cls, logs: RatedLogs, model: RewardModel, of_ratings: float, seed: int
    ) -> "OutputDependence":
        """Test each kind of feedback, given the ratings' p-value. The tests share an error rate."""
        p_values = {}
        for screened in logs.screened_feedback:
            if screened.kind.signal_test == "words":
                p_values[screened.kind] = marks_p_value(screened, seed)
            elif screened.kind.signal_test:
                p_values[screened.kind] = pairs_p_value(screened, model, seed)
        rate = ERROR_RATE / (1 + len(p_values))
        used, unused = [], []
        for screened in logs.screened_feedback:
            is_tested = screened.kind in p_values
            has_signal = p_values[screened.kind] < rate if is_tested else _has_pairs(screened)
            if has_signal:
                used.append(screened)
            else:
                unused.append(screened.counts.without({NO_SIGNAL: screened.counts.used}))
        if logs.implying_kind is None:
            return cls(of_ratings < rate, used, unused, of_ratings)
        # Implied ratings can follow an output's length alone, so they fall with their kind.
        in_ratings = of_ratings < rate and logs.implying_kind in [
            screened.kind for screened in used
        ]
        return cls(in_ratings, used, unused, p_values.get(logs.implying_kind, of_ratings))

    def __bool__(self) -> bool:
        return self.in_ratings or bool(self.screened_feedback)


def _has_pairs(screened: ScreenedFeedback) -> bool:
    blocks = screened.all_batches()
    return any(feedback.pair for block in blocks for feedback in block.feedback_items)


def rating_counts(logs: RatedLogs, have_signal: bool) -> list[FeedbackCounts]:
    """Count the ratings that were used and left out. The list is empty if the logs have none."""
    if not logs.ratings_given:
        return []
    counts = FeedbackCounts("ratings", logs.ratings_given)
    if logs.implying_kind:
        return [counts.without({"as too few to learn from": counts.used})]
    return [counts if have_signal else counts.without({NO_SIGNAL: counts.used})]
