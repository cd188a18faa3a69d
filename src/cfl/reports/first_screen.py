"""What a report says first: what to ship, its gain, its cost, and how sure that is."""

from collections.abc import Mapping
from dataclasses import dataclass

from cfl.estimators.intervals import Interval
from cfl.evaluation.modes import Evaluation
from cfl.evaluation.study.costs import EngineCost
from cfl.evaluation.summaries.mean_ratings import Overview
from cfl.evaluation.verdicts.assessment import BETTER, WORSE
from cfl.learners.outcome import LearnOutcome
from cfl.logging.scale import Scale
from cfl.policies.policy import Policy
from cfl.reports.engines import cheapest_text, price_text, rank_of
from cfl.reports.wording import best_engine_text, rating_cells
from cfl.texts import counted, in_words

HEADLINES = {
    "better": "The new model is better",
    "worse": "The new model is worse",
    "cannot tell": "The log cannot tell whether the new model is better",
}
NO_PRICES = "The log has no prices."


@dataclass(frozen=True)
class Advice:
    ship: str
    gain: str
    cost: str
    certainty: str


def advice_on_model(judged: Evaluation | LearnOutcome, model: str, cost: str) -> Advice:
    ship = f"Nothing new. Stay with {judged.baseline}"
    if judged.verdict == BETTER:
        ship = f"The new model ({model}), in place of {judged.baseline}."
    else:
        ship += "." if judged.verdict == WORSE else " for now."
    gain = "The log gives no estimate."
    if judged.difference:
        gain = _gain_text(judged.difference, judged.scale, judged.baseline, judged.verdict)
    gain = f"{gain} {best_engine_text(judged.best_engine, judged.scale)}".strip()
    return Advice(ship, gain, cost, judged.reason)


def _gain_text(gain: Interval, scale: Scale, baseline: str, verdict: str) -> str:
    amount = scale.gain(abs(gain.value), gain.high - gain.low).lstrip("+")
    change = f"gains {amount} over" if gain.value >= 0 else f"loses {amount} to"
    doubt = "It" if verdict in (BETTER, WORSE) else "By an estimate that proves nothing, it"
    return f"{doubt} {change} {baseline} ({scale})."


def advice_on_engines(ranking: Evaluation, today: str | None) -> Advice:
    """`today` is the engine in production, if there is one."""
    leader, *others = ranking.systems
    beaten = [engine.system for engine in others if engine.verdict == WORSE]
    close = [engine.system for engine in others if engine.verdict != WORSE]
    if today is None and beaten:
        ship = f"{leader.system}. " + _standing(close, beaten)
    elif today in beaten:
        ship = f"{leader.system}, in place of {today}. " + _standing(close, beaten)
    else:
        ship = f"Nothing new. No engine is shown to beat {today or 'another'}."
    rival = rank_of(ranking, today if today != leader.system else None) or others[0]
    gain = f"The log gives no estimate of {leader.system}'s lead."
    certainty = ranking.reason
    if gap := rival.difference:
        lead = Interval(-gap.value, -gap.high, -gap.low)
        amount = ranking.scale.gain(lead.value, lead.high - lead.low).lstrip("+")
        gain = f"{leader.system} leads {rival.system} by {amount} ({ranking.scale})."
        if rival.verdict == WORSE:
            ends = ranking.scale.ends(lead.low, lead.high)
            certainty = f"The 95% interval of that lead, {ends}, lies above zero."
        elif rival.system != ranking.baseline:
            certainty = "That lead may be chance."
    return Advice(ship, gain, cheapest_text(ranking) or NO_PRICES, certainty)


def _standing(close: list[str], beaten: list[str]) -> str:
    if not close:
        return "It beats each other engine."
    rivals = in_words(close) if len(close) <= 3 else f"{len(close)} others"
    return f"It leads, but {rivals} may be as good."


def cost_of_model(
    policy: Policy,
    costs: Mapping[str, EngineCost],
    today: Mapping[str, float],
    routed: Mapping[str, float],
) -> str:
    """`today` and `routed` have each engine's share of the outputs, now and under a router."""
    if policy.router:
        calls, text = routed, "One call a request."
    elif policy.engines:
        calls = dict.fromkeys(policy.engines, 1.0)
        text = f"It calls {counted(len(calls), 'engine')} for each request."
    elif policy.needs_lists:
        return "No further calls: it works on the outputs that you have."
    else:
        candidates = policy.decoder.settings.get("candidates", 1)
        if policy.decoder.samples_lists:
            return f"It asks the chat server for {counted(candidates, 'answer')} a request."
        return f"It runs a network, which writes {counted(candidates, 'candidate')} a request."
    new, old = _mean_price(costs, calls), _mean_price(costs, today)
    if new is None or old is None:
        return f"{text} {NO_PRICES}"
    return (
        f"{text} That is about {price_text(new)} per 1,000 requests, against {price_text(old)} for "
        "the outputs that you show today."
    )


def _mean_price(costs: Mapping[str, EngineCost], calls: Mapping[str, float]) -> float | None:
    prices = [costs.get(name, EngineCost()).price for name, share in calls.items() if share]
    if not prices or None in prices:
        return None
    shares = filter(None, calls.values())
    return sum(share * (price or 0) for share, price in zip(shares, prices, strict=True))


def mean_text(overview: Overview, scale: Scale) -> str:
    return f"The mean rating is {scale.rating(overview.whole.mean, 0.05)} ({scale})"


def spread_text(overview: Overview, scale: Scale, labels: Mapping[float, str]) -> str:
    sentences = []
    if overview.whole.interval:
        ends = rating_cells(overview.whole.interval, scale, 0.05)[1]
        sentences.append(f"Its 95% interval is {ends}.")
    if overview.shares:
        parts = [
            f"{share:.0%} are {rating_name(reward, scale, labels)}"
            for reward, share in overview.shares.items()
        ]
        sentences.append(f"Of the ratings, {in_words(parts)}.")
    else:
        low, high = sorted((scale.rating(end, 0.05) for end in overview.quartiles), key=float)
        if low == high:
            sentences.append(f"Half of the ratings or more are {low}.")
        else:
            sentences.append(f"The middle half of the ratings lie from {low} to {high}.")
    return " ".join(sentences)


def rating_name(reward: float, scale: Scale, labels: Mapping[float, str]) -> str:
    """Give a rating as its raters gave it."""
    return labels.get(round(reward, 6)) or f"{float(scale.rating(reward)):g}"
