"""Users who correct, mark and compare as the references would have them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random

import numpy as np
import pyarrow as pa

from cfl.feedback.base import UserErrors, UserView
from cfl.feedback.registry import KINDS
from cfl.logging.schema import SCHEMA, Rows, with_columns
from cfl.records import Reference
from cfl.rewards.references import each_of
from cfl.rewards.simulated import Rater


@dataclass(frozen=True)
class SimulatedUsers:
    rated: float = 1.0
    shares: Mapping[str, float] = field(default_factory=dict)
    """Of the rows that get each other kind of feedback, by its column."""
    mistakes: UserErrors = field(default_factory=UserErrors)

    def respond(
        self,
        rows: Rows,
        rivals: Sequence[Sequence[str]],
        references: Sequence[Reference],
        rater: Rater,
    ) -> pa.Table:
        """From rows that are all rated. Each line has its own seed, so no shard changes it."""
        truths = [
            max(each_of(some), key=partial(rater.metric, y)) if isinstance(some, tuple) else some
            for y, some in zip(rows.texts, references, strict=True)
        ]
        lines = list(zip(rows.inputs, rows.texts, rivals, truths, references, strict=True))

        def seeded(column: str) -> list[Random]:
            return [Random(f"{rater.seed} {column} {item.line}") for item in rows.inputs]

        is_rated = [random.random() < self.rated for random in seeded("reward")]
        columns = {"reward": pa.array(rows.rewards, mask=~np.array(is_rated))}
        for kind in (kind for kind in KINDS if kind.column in self.shares):
            views = (
                UserView(
                    i.text,
                    y,
                    others,
                    truth,
                    truths,
                    partial(rater, reference=known),
                    self.mistakes,
                    random,
                )
                for (i, y, others, truth, known), random in zip(
                    lines, seeded(kind.column), strict=True
                )
            )
            share = self.shares[kind.column]
            values = [kind.simulate(one) if one.random.random() < share else None for one in views]
            columns[kind.column] = pa.array(values, SCHEMA.field(kind.column).type)
        return with_columns(rows.to_table(), columns)
