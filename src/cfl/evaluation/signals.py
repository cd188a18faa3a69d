"""Which of a log's kinds of feedback show that they depend on the output. Only those teach."""

from dataclasses import dataclass

from cfl.evaluation.consistency import marks_p_value
from cfl.evaluation.dependence import ERROR_RATE, pairs_p_value
from cfl.feedback.rated_logs import RatedLogs
from cfl.feedback.screened import FeedbackCounts, ScreenedFeedback
from cfl.rewards.base import RewardModel

NO_SIGNAL = "for showing no dependence on the output"


@dataclass(frozen=True)
class Signals:
    in_ratings: bool
    screened_feedback: list[ScreenedFeedback]
    """Those of the other kinds that have one."""
    unused: list[FeedbackCounts]
    """The rest."""
    p_value: float
    """That of the ratings or, where other feedback stands in for them, of that."""

    @classmethod
    def of(cls, logs: RatedLogs, model: RewardModel, of_ratings: float, seed: int) -> "Signals":
        """From the ratings' p-value. The tests share one error rate."""
        tested = [screened for screened in logs.screened_feedback if screened.kind.proof]
        p_values = {
            one.kind: marks_p_value(one, seed)
            if one.kind.proof == "words"
            else pairs_p_value(one, model, seed)
            for one in tested
        }
        rate = ERROR_RATE / (1 + len(tested))

        def has_signal(screened: ScreenedFeedback) -> bool:
            if screened in tested:
                return p_values[screened.kind] < rate
            return any(
                feedback_item.pair
                for block in screened.all_blocks()
                for feedback_item in block.feedback_items
            )

        telling = list(filter(has_signal, logs.screened_feedback))
        others = (screened.counts for screened in logs.screened_feedback if screened not in telling)
        unused = [counts.without({NO_SIGNAL: counts.used}) for counts in others]
        p_value = p_values.get(logs.stand_in, of_ratings) if logs.stand_in else of_ratings
        # Implied ratings can follow an output's length alone, so they fall with their kind.
        are_sound = logs.stand_in in (None, *(screened.kind for screened in telling))
        return cls(are_sound and of_ratings < rate, telling, unused, p_value)

    def __bool__(self) -> bool:
        return self.in_ratings or bool(self.screened_feedback)


def rating_counts(logs: RatedLogs, have_signal: bool) -> list[FeedbackCounts]:
    counts = FeedbackCounts("ratings", logs.ratings_given)
    if logs.stand_in or not have_signal:
        counts = counts.without(
            {"as too few to learn from" if logs.stand_in else NO_SIGNAL: counts.used}
        )
    return [counts] * bool(logs.ratings_given)
