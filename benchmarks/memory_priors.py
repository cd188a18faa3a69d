"""Fits the priors of the memory's gates on the development streams, and prints their module."""

import numpy as np
from common import parser
from streams import development_streams

from cfl.memory import matches, phrases
from cfl.memory.entries import Entry, Scope
from cfl.memory.gate import HOPELESS, fit_logistic
from cfl.memory.memory import Memory

BLOCK = 20
# No stream counts for more proposals than this.
GATES = {"EDITS": (phrases.FEATURES, 25_000, 5), "CORRECTIONS": (matches.FEATURES, 400, 2)}
HEAD = '''"""What the gates believe at first. benchmarks/memory_priors.py prints this."""

from cfl.memory.gate import Prior
'''


def outcomes(stream):
    """Give each gate's features and savings, for all the proposals in a replay."""
    memory, noted = Memory(), {name: [] for name in GATES}
    for gate, rows in zip(memory.gates, noted.values(), strict=True):
        gate.note = lambda *outcome, rows=rows: rows.append(np.column_stack(outcome))
        gate.savings = lambda features: np.zeros(len(features))
    entries = [Entry(row, *texts, scope=Scope("known")) for row, texts in enumerate(stream)]
    for start in range(0, len(entries), BLOCK):
        memory.learn(entries[start : start + BLOCK])
    return {name: np.concatenate(rows) for name, rows in noted.items()}


def fit_prior(tables, most_rows, penalty):
    """Fit on all the proposals, and again on those that are not hopeless."""
    rows = np.concatenate(tables)
    counts = np.concatenate([np.full(len(t), min(1, most_rows / len(t))) for t in tables])
    features, savings = rows[:, :-1], rows[:, -1]
    counts, weights = counts * np.abs(savings), np.zeros(features.shape[1] + 1)
    usual = np.zeros(features.shape[1])
    for _ in range(2):
        is_used = weights[0] + (features - usual) @ weights[1:] > HOPELESS
        usual = np.average(features[is_used], 0, counts[is_used])
        design = np.c_[np.ones(len(features)), features - usual][is_used]
        zeros, precision = np.zeros_like(weights), penalty * np.eye(len(weights))
        weights, _ = fit_logistic(
            design, savings[is_used] > 0, counts[is_used], zeros, precision, zeros
        )
    return usual, weights


if __name__ == "__main__":
    by_stream = list(map(outcomes, development_streams(parser(__doc__).parse_args().data).values()))
    print(HEAD)
    for gate, (names, most_rows, penalty) in GATES.items():
        usual, weights = fit_prior([tables[gate] for tables in by_stream], most_rows, penalty)
        print(f"{gate} = Prior(\n    {weights[0]:.2f},\n    {{")
        for name, value, weight in zip(names, usual, weights[1:], strict=True):
            print(f'        "{name}": ({value:.2f}, {weight:.2f}),')
        print("    },\n)")
