"""How a ranking of engines reads."""

from collections.abc import Sequence

import numpy as np

from cfl.estimators.intervals import Interval
from cfl.evaluation.modes import Evaluation
from cfl.evaluation.verdicts.ranking import EngineRank
from cfl.reports.sections import Table, paragraph, table
from cfl.reports.wording import gain_cells, rating_cells
from cfl.texts import in_words

NAMED = 8
PRICED_REQUESTS, PRICE_HEADER = 1000, "price per 1,000"


def ranking_sections(ranking: Evaluation) -> list[str]:
    """Give the answer, the table, and what the table rests on."""
    reference = ranking.baseline if ranking.has_baseline else ranking.systems[0].system
    answer = _baseline_text(ranking) if ranking.has_baseline else _leader_text(ranking)
    sections = [paragraph(answer, incumbent_text(ranking))]
    if ranking.cheapest:
        sections.append(paragraph(cheapest_text(ranking)))
    sections.append(_rating_table(ranking, reference))
    if costs := _cost_table(ranking):
        sections.append(costs)
    method = (
        f"This rests on {ranking.rows:,} rated rows. Each engine is compared with {reference} on "
        "the requests that both could have had, and that interval allows for the number of engines."
    )
    return [*sections, paragraph(method)]


def price_text(price: float) -> str:
    """Give the price of 1,000 requests to three digits, with no exponent."""
    return np.format_float_positional(PRICED_REQUESTS * price, 3, fractional=False, trim="-")


def rank_of(ranking: Evaluation, name: str | None) -> EngineRank | None:
    return next((engine for engine in ranking.systems if engine.system == name), None)


def _precision(ranking: Evaluation) -> float:
    return ranking.systems[0].value.high - ranking.systems[0].value.low


def _rating_table(ranking: Evaluation, reference: str) -> Table:
    scale, precision = ranking.scale, _precision(ranking)
    rows = [
        [
            engine.system,
            f"{engine.share:.0%}",
            *rating_cells(engine.value, scale, precision),
            *gain_cells(_gap(engine, ranking), scale, precision),
            "" if engine.system == reference else engine.verdict,
        ]
        for engine in ranking.systems
    ]
    gap = "gain" if ranking.has_baseline else "trails by"
    interval = f"{100 * ranking.confidence:g}% interval"
    return table(rows, ("engine", "shown", scale.name, interval, gap, "interval", "verdict"))


def _gap(engine: EngineRank, ranking: Evaluation) -> Interval | None:
    """It has the sign that it has in the sentences: a gain over a baseline, or the leader's."""
    gap = engine.difference
    return gap if gap is None or ranking.has_baseline else Interval(-gap.value, -gap.high, -gap.low)


def _cost_table(ranking: Evaluation) -> Table | None:
    engines = ranking.systems
    columns = {
        PRICE_HEADER: ["" if e.price is None else price_text(e.price) for e in engines],
        "median seconds": ["" if e.seconds is None else f"{e.seconds:.2f}" for e in engines],
        "failed": ["" if e.failures is None else f"{e.failures:.1%}" for e in engines],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    if not columns:
        return None
    ratings = [ranking.scale.rating(e.value.value, _precision(ranking)) for e in engines]
    rows = zip([e.system for e in engines], ratings, *columns.values(), strict=True)
    return table(list(rows), ("engine", ranking.scale.name, *columns))


def _names(engines: Sequence[EngineRank], verdict: str) -> list[str]:
    return [engine.system for engine in engines if engine.verdict == verdict]


def _leader_text(ranking: Evaluation) -> str:
    leader, *others = ranking.systems
    beaten = _names(others, "worse")
    if len(beaten) == len(others):
        rivals = beaten[0] if len(beaten) == 1 else "each of the others"
        return f"{leader.system} is the best engine: it beats {rivals} ({ranking.scale})."
    text = f"{leader.system} leads, but cannot be told from {ranking.baseline} ({ranking.scale})."
    text += f" {ranking.reason}"
    if beaten:
        names = in_words(beaten) if len(beaten) <= NAMED else f"{len(beaten)} engines"
        text += f" {names} {'is' if len(beaten) == 1 else 'are'} ruled out."
    return text


def _baseline_text(ranking: Evaluation) -> str:
    better = _names([e for e in ranking.systems if e.system != ranking.baseline], "better")
    if better:
        verb = "beats" if len(better) == 1 else "beat"
        return f"{in_words(better)} {verb} {ranking.baseline} ({ranking.scale})."
    return (
        f"No engine is shown to beat {ranking.baseline} ({ranking.scale}). The best of the others "
        f"is {ranking.target}. {ranking.reason}"
    )


def incumbent_text(ranking: Evaluation) -> str | None:
    """Compare the leader with the engine that the user ran before."""
    leader, incumbent = ranking.systems[0], rank_of(ranking, ranking.incumbent)
    if incumbent is None or ranking.has_baseline:
        return None
    if incumbent is leader:
        return "It is the incumbent."
    if incumbent.verdict != "worse" or incumbent.difference is None:
        return f"No engine is shown to beat the incumbent, {incumbent.system}."
    gain = ranking.scale.gain(-incumbent.difference.value, _precision(ranking)).lstrip("+")
    return f"{leader.system} gains {gain} over the incumbent, {incumbent.system}."


def cheapest_text(ranking: Evaluation) -> str:
    """Name the cheapest engine that may do, and say how much it could lose."""
    scale, cheapest = ranking.scale, rank_of(ranking, ranking.cheapest)
    reference = rank_of(ranking, ranking.baseline) if ranking.has_baseline else ranking.systems[0]
    if not (cheapest and reference) or cheapest.price is None or ranking.margin is None:
        return ""
    margin, price = f"{ranking.margin * scale.width:.3g}", price_text(cheapest.price)
    if cheapest is reference:
        priced = [e.price for e in ranking.systems if e.price is not None]
        if cheapest.price == min(priced):
            return f"{cheapest.system} is also the cheapest, at {price} per 1,000 requests."
        return (
            f"{cheapest.system} costs {price} per 1,000 requests. Each cheaper engine is worse "
            f"than it by more than {margin}."
        )
    text = (
        f"{cheapest.system} is the cheapest engine that is not shown to be worse than "
        f"{reference.system} by more than {margin}. It costs {price} per 1,000 requests"
    )
    text += "." if reference.price is None else f", against {price_text(reference.price)}."
    if cheapest.difference is None:
        return f"{text} Its ratings cannot yet say how much worse it may be."
    if cheapest.difference.low >= -ranking.margin:
        return f"{text} The ratings show that it is within that margin."
    loss = scale.gain(-cheapest.difference.low, _precision(ranking)).lstrip("+")
    return f"{text} It may still be up to {loss} worse."
