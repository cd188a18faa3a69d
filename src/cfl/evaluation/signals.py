"""Which of a log's kinds of feedback show that they depend on the output. Only those teach."""

from dataclasses import dataclass

from cfl.evaluation.consistency import marks_p_value
from cfl.evaluation.dependence import ERROR_RATE, pairs_p_value
from cfl.logging.feedback.survey import Survey, Tally
from cfl.logging.rated_logs import RatedLogs
from cfl.rewards.base import RewardModel

NO_SIGNAL = "for showing no dependence on the output"


@dataclass(frozen=True)
class Signals:
    in_ratings: bool
    surveys: list[Survey]
    """Those of the other kinds that have one."""
    unused: list[Tally]
    """The rest."""
    p_value: float
    """That of the ratings or, where other feedback stands in for them, of that."""

    @classmethod
    def of(cls, logs: RatedLogs, model: RewardModel, of_ratings: float, seed: int) -> "Signals":
        """From the ratings' p-value. The tests share one error rate."""
        tested = [survey for survey in logs.surveys if survey.kind.proof]
        p_values = {
            one.kind: marks_p_value(one, seed)
            if one.kind.proof == "words"
            else pairs_p_value(one, model, seed)
            for one in tested
        }
        rate = ERROR_RATE / (1 + len(tested))

        def has_signal(survey: Survey) -> bool:
            if survey in tested:
                return p_values[survey.kind] < rate
            return any(lesson.pair for block in survey.all_blocks() for lesson in block.lessons)

        telling = list(filter(has_signal, logs.surveys))
        others = (survey.tally for survey in logs.surveys if survey not in telling)
        unused = [tally.without({NO_SIGNAL: tally.used}) for tally in others]
        p_value = p_values.get(logs.stand_in, of_ratings) if logs.stand_in else of_ratings
        # Implied ratings can follow an output's length alone, so they fall with their kind.
        are_sound = logs.stand_in in (None, *(survey.kind for survey in telling))
        return cls(are_sound and of_ratings < rate, telling, unused, p_value)

    def __bool__(self) -> bool:
        return self.in_ratings or bool(self.surveys)


def ratings_tally(logs: RatedLogs, have_signal: bool) -> list[Tally]:
    tally = Tally("ratings", logs.ratings_given)
    if logs.stand_in or not have_signal:
        tally = tally.without(
            {"as too few to learn from" if logs.stand_in else NO_SIGNAL: tally.used}
        )
    return [tally] * bool(logs.ratings_given)
