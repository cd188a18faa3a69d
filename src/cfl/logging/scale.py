"""The scale that ratings were given on, so that results can be told in it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cfl.logging.cells import RewardScale
from cfl.logging.manifest import Manifest

SIMULATED = {"bleu": "sentence BLEU", "chrf": "chrF", "ggleu": "gGLEU"}
MORE_DIGITS = 4


@dataclass(frozen=True)
class Scale:
    """The ratings that the stored rewards 0 and 1 stand for, and what to call them."""

    name: str = "reward"
    worst: float = 0.0
    best: float = 1.0

    @classmethod
    def of_logs(cls, manifests: Iterable[Manifest]) -> "Scale":
        """Give the scale that these logs share or, if they differ, that of the stored rewards."""
        scales = [_log_scale(manifest) for manifest in manifests]
        return scales[0] if len({(scale.worst, scale.best) for scale in scales}) == 1 else cls()

    def __str__(self) -> str:
        low, high = sorted([self.worst, self.best])
        order = "" if self.best > self.worst else "; lower is better"
        return f"{self.name}, {low:g} to {high:g}{order}"

    @property
    def width(self) -> float:
        return abs(self.best - self.worst)

    def unscaled(self, reward: float) -> float:
        return self.worst + reward * (self.best - self.worst)

    def rating(self, reward: float, precision: float = 0.01) -> str:
        """Format a stored reward as a rating, so that a difference of `precision` in it shows."""
        return f"{self.unscaled(reward):z.{self._digits(precision)}f}"

    def gain(self, difference: float, precision: float = 0.01) -> str:
        """Format a difference of rewards. A gain is positive whichever end of the scale is best."""
        return f"{difference * self.width:+z.{self._digits(precision)}f}"

    def ends(self, low: float, high: float, precision: float | None = None) -> str:
        """Format the interval of a gain, with enough digits to show which side of 0 each end is."""
        digits = self._digits(high - low if precision is None else precision)
        values = [end * self.width for end in (low, high)]
        for _ in range(MORE_DIGITS):
            digits += any(abs(value) > 1e-9 and round(value, digits) == 0 for value in values)
        return " to ".join(f"{value:+z.{digits}f}" for value in values)

    def _digits(self, precision: float) -> int:
        smallest = min(max(precision, 1e-5), 0.05) * self.width
        return max(0, 1 - math.floor(math.log10(smallest)))


def _log_scale(manifest: Manifest) -> Scale:
    kind, details = _parse_signature(manifest.reward or "")
    if kind in SIMULATED:
        stars = float(details.get("stars", 0))
        return Scale("simulated stars", 1.0, stars) if stars else Scale(SIMULATED[kind], 0.0, 100.0)
    columns = [step["reward"] for step in manifest.history if step.get("reward")]
    if "range" not in details or "by-rater" in details or not columns:
        return Scale()
    worst, best = details["range"].split(",")
    return Scale(columns[0], float(worst), float(best))


def served_range(manifest: Manifest) -> Sequence[float] | None:
    """Give the worst and the best rating that a log's servers take, if anyone has said."""
    if manifest.reward is not None:
        scale = _log_scale(manifest)
        return scale.worst, scale.best
    for step in reversed(manifest.history):
        if step["command"] == "serve" and step.get("reward_range"):
            return step["reward_range"]
    return None


def served_scale(manifest: Manifest) -> RewardScale:
    """Give the conversion of the ratings that a log's servers take to rewards."""
    return RewardScale.from_options(served_range(manifest), (), False)


def served_signature(manifest: Manifest) -> str:
    """Give the signature of a served log's rewards, or the one that its first rating will set."""
    return manifest.reward or served_scale(manifest).signature


def _parse_signature(signature: str) -> tuple[str, dict[str, str]]:
    """A signature is written KIND|NAME:VALUE|NAME:VALUE..."""
    kind, *parts = signature.split("|")
    return kind, {name: value for name, _, value in (part.partition(":") for part in parts)}


def _label_values(details: dict[str, str]) -> dict[str, str]:
    entries = [entry.rpartition("=") for entry in details.get("map", "").split(",")]
    return {label: value for label, _, value in entries}


def rating_labels(manifest: Manifest) -> dict[float, str]:
    """Give the label of each reward, rounded to six places, where the ratings were labels."""
    scale, labels = _log_scale(manifest), dict[float, str]()
    for label, value in _label_values(_parse_signature(manifest.reward or "")[1]).items():
        if label and math.isfinite(float(value)):
            reward = round((float(value) - scale.worst) / (scale.best - scale.worst), 6)
            labels[reward] = f"{labels[reward]} or {label}" if reward in labels else label
    return labels


def scales_differ(one: str | None, other: str | None) -> str | None:
    """Say why equal rewards with these two signatures mean different things, or give None."""
    if one is None or other is None or one == other:
        return None
    kind, details = _parse_signature(one)
    other_kind, other_details = _parse_signature(other)
    if kind != other_kind or kind in SIMULATED:
        return f"one has the rewards {one} and the other {other}"
    if details.get("range") != other_details.get("range"):
        ends = details.get("range", "0,1").replace(",", " to ")
        other_ends = other_details.get("range", "0,1").replace(",", " to ")
        return f"one is rated from {ends} and the other from {other_ends}"
    labels, other_labels = _label_values(details), _label_values(other_details)
    for label in sorted(labels.keys() & other_labels.keys()):
        if labels[label] != other_labels[label]:
            return f"{label!r} is {labels[label]} in one and {other_labels[label]} in the other"
    return None
