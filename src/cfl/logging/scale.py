"""The scale that ratings were given on, so that results can be told in it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cfl.logging.importing.cells import RewardScale
from cfl.logging.store import Manifest

SIMULATED = {"bleu": "sentence BLEU", "chrf": "chrF", "ggleu": "gGLEU"}


@dataclass(frozen=True)
class Scale:
    name: str = "reward"
    worst: float = 0.0
    best: float = 1.0

    @classmethod
    def of(cls, manifests: Iterable[Manifest]) -> "Scale":
        """Logs on different scales have only the stored one in common."""
        scales = [cls._of(manifest) for manifest in manifests]
        return scales[0] if len({(one.worst, one.best) for one in scales}) == 1 else cls()

    @classmethod
    def _of(cls, manifest: Manifest) -> "Scale":
        kind, details = _parsed(manifest.reward or "")
        if kind in SIMULATED:
            stars = float(details.get("stars", 0))
            return cls("simulated stars", 1.0, stars) if stars else cls(SIMULATED[kind], 0.0, 100.0)
        columns = [step["reward"] for step in manifest.history if step.get("reward")]
        if "range" not in details or "by-rater" in details or not columns:
            return cls()
        return cls(columns[0], *map(float, details["range"].split(",")))

    def __str__(self) -> str:
        order = "" if self.best > self.worst else "; lower is better"
        return (
            f"{self.name}, {min(self.worst, self.best):g} to {max(self.worst, self.best):g}{order}"
        )

    @property
    def width(self) -> float:
        return abs(self.best - self.worst)

    def unscaled(self, reward: float) -> float:
        return self.worst + reward * (self.best - self.worst)

    def rating(self, reward: float, precision: float = 0.01) -> str:
        """`precision` is the smallest difference in the stored reward that should show."""
        return f"{self.unscaled(reward):z.{self._digits(precision)}f}"

    def gain(self, difference: float, precision: float = 0.01) -> str:
        """A gain is positive whichever end of the scale is best."""
        return f"{difference * self.width:+z.{self._digits(precision)}f}"

    def _digits(self, precision: float) -> int:
        return max(0, 1 - math.floor(math.log10(min(max(precision, 1e-5), 0.05) * self.width)))


def served_range(manifest: Manifest) -> Sequence[float] | None:
    """The worst and the best rating that a log's servers take, if anyone has said."""
    if manifest.reward is not None:
        stored = Scale.of([manifest])
        return stored.worst, stored.best
    given = (step.get("reward_range") for step in manifest.history if step["command"] == "serve")
    return next(filter(None, reversed(list(given))), None)


def served_signature(manifest: Manifest) -> str:
    return manifest.reward or RewardScale.of(served_range(manifest), (), False).signature


def _parsed(signature: str) -> tuple[str, dict[str, str]]:
    kind, *parts = signature.split("|")
    return kind, dict(part.partition(":")[::2] for part in parts)


def scales_differ(one: str | None, other: str | None) -> str | None:
    """Why equal stored rewards with these two signatures do not mean the same, if they do not."""
    if one is None or other is None or one == other:
        return None
    (kind, details), (other_kind, other_details) = _parsed(one), _parsed(other)
    if kind != other_kind or kind in SIMULATED:
        return f"one has the rewards {one} and the other {other}"
    if details.get("range") != other_details.get("range"):
        ends = (side.get("range", "0,1").replace(",", " to ") for side in (details, other_details))
        return "one is rated from {} and the other from {}".format(*ends)
    labels, other_labels = (
        dict(entry.rpartition("=")[::2] for entry in side.get("map", "").split(","))
        for side in (details, other_details)
    )
    for label in sorted(labels.keys() & other_labels.keys()):
        if labels[label] != other_labels[label]:
            return f"{label!r} is {labels[label]} in one and {other_labels[label]} in the other"
    return None
