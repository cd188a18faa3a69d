"""Users who correct, mark and compare as the references would have them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any

import numpy as np
import pyarrow as pa

from cfl.feedback.base import UserErrors, UserView
from cfl.feedback.registry import KINDS
from cfl.logging.schema import SCHEMA, Rows, with_columns
from cfl.records import Reference
from cfl.rewards.references import reference_texts
from cfl.rewards.simulated import Rater


@dataclass(frozen=True)
class SimulatedUsers:
    """How much feedback of each kind the simulated users give, and how often they err."""

    rated: float = 1.0
    """The share of the rows that get a rating."""
    shares: Mapping[str, float] = field(default_factory=dict)
    """The share that gets each other kind of feedback, by its column."""
    mistakes: UserErrors = field(default_factory=UserErrors)

    def respond(
        self,
        rows: Rows,
        alternatives: Sequence[Sequence[str]],
        references: Sequence[Reference],
        rater: Rater,
    ) -> pa.Table:
        """Turn B rows that are all rated into a log's table with these users' feedback.

        Each line has its own seed, so its feedback does not depend on the size of the shards.
        """
        closest_references = [
            _closest_reference(text, reference, rater)
            for text, reference in zip(rows.texts, references, strict=True)
        ]

        def random_for(column: str, row: int) -> Random:
            return Random(f"{rater.seed} {column} {rows.inputs[row].line}")

        is_unrated = [random_for("reward", row).random() >= self.rated for row in range(len(rows))]
        columns = {"reward": pa.array(rows.rewards, mask=np.array(is_unrated))}
        for kind in KINDS:
            if kind.column not in self.shares:
                continue
            values: list[Any] = [None] * len(rows)
            for row, shown in enumerate(rows.texts):
                random = random_for(kind.column, row)
                if random.random() < self.shares[kind.column]:
                    view = UserView(
                        source=rows.inputs[row].text,
                        shown=shown,
                        alternatives=alternatives[row],
                        reference=closest_references[row],
                        other_references=closest_references,
                        rate=partial(rater, reference=references[row]),
                        mistakes=self.mistakes,
                        random=random,
                    )
                    values[row] = kind.simulate(view)
            columns[kind.column] = pa.array(values, SCHEMA.field(kind.column).type)
        return with_columns(rows.to_table(), columns)


def _closest_reference(output: str, reference: Reference, rater: Rater) -> str:
    if isinstance(reference, tuple):
        return max(reference_texts(reference), key=partial(rater.metric, output))
    return reference
