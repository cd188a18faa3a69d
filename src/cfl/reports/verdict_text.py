"""What `evaluate` and `review` print: the answer in the user's scale, its evidence, what next."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cfl.estimators.intervals import Interval
    from cfl.evaluation.judge import EngineGain
    from cfl.logging.scale import Scale


def best_engine_text(gain: EngineGain | None, scale: Scale) -> str:
    if gain is None:
        return ""
    if gain.is_same:
        return f"It gains nothing over the best single engine, since it is {gain.engine} itself."
    if gain.difference is None:
        return f"The ratings are too few to compare it with the best single engine, {gain.engine}."
    value, interval = gain_cells(gain.difference, scale, gain.difference.high - gain.difference.low)
    if gain.verdict == "cannot tell":
        return (
            f"It cannot be told from the best single engine, {gain.engine}: the difference is "
            f"{value} ({interval})."
        )
    change = f"gains {value[1:]} over" if gain.verdict == "better" else f"loses {value[1:]} to"
    return f"It {change} the best single engine, {gain.engine} ({interval})."


def gain_cells(interval: Interval | None, scale: Scale, precision: float) -> list[str]:
    if interval is None:
        return ["", ""]
    value, low, high = (scale.gain(one, precision) for one in vars(interval).values())
    return [value, f"{low} to {high}"]
