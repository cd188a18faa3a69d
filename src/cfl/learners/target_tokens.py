"""Texts as token ids for a network to learn from."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein, Prefix

from cfl.policies.network import Ids, Network
from cfl.policies.neural import NeuralDecoder
from cfl.records import Input

Pair = tuple[Ids, Ids]


def encode_pairs(
    policy: NeuralDecoder, inputs: Sequence[Input], references: Sequence[str]
) -> tuple[list[Pair | None], dict[str, int]]:
    """The pairs as token ids, with None for those that are skipped, and the counts by cause."""
    network, skipped = policy.network, {"empty": 0, "too_long": 0, "unwritable": 0}
    banned = set(network.banned_ids)
    pairs: list[Pair | None] = []
    encoded = zip(
        policy.whole_sources(inputs),
        network.encode_targets(references),
        strict=True,
    )
    for item, reference, pair in zip(inputs, references, encoded, strict=True):
        empty = not (item.text.strip() and reference.strip())
        too_long = (
            len(pair[0]) > network.max_source_length
            or len(pair[1]) > policy.max_length
            or max(map(len, pair)) - 1 > network.max_training_length
        )
        # Such as a character that BPE never saw: the reference has probability 0.
        unwritable = not banned.isdisjoint(pair[1])
        cause = "empty" if empty else "too_long" if too_long else "unwritable" * unwritable
        if cause:
            skipped[cause] += 1
        pairs.append(None if cause else pair)
    return pairs, skipped


def token_places(network: Network, text: str, ids: Ids) -> list[tuple[int, int]]:
    """Where in the text each token stands. One that spells no whole character takes the next."""
    prefixes = network.decode([[*ids[:count], ids[-1]] for count in range(1, len(ids))], None)
    spelled = prefixes[-1] if prefixes else ""
    # A tokeniser may normalise the text, and has no token for some characters.
    places = np.full(len(spelled) + 1, len(text))
    for block in Levenshtein.opcodes(spelled, text):
        steps = np.arange(block.src_end - block.src_start)
        places[block.src_start : block.src_end] = (block.dest_start + steps).clip(
            max=block.dest_end
        )
    ends = [0, *(places[Prefix.similarity(prefix, spelled)] for prefix in prefixes)]
    found = []
    for start, end in pairwise(np.maximum.accumulate(ends).tolist()):
        start = len(text) - len(text[start:].lstrip())
        found.append((start, max(end, start + 1)))
    return [*found, (len(text), len(text) + 1)]
