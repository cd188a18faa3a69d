"""Texts as token ids for a network to learn from."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein, Prefix

from cfl.policies.network import Ids, Network
from cfl.policies.neural import NeuralDecoder
from cfl.records import Input

Pair = tuple[Ids, Ids]
"""The token ids of a source, and those of its target."""


def encode_pairs(
    decoder: NeuralDecoder, inputs: Sequence[Input], texts: Sequence[str]
) -> tuple[list[Pair | None], Counter[str]]:
    """Encode each input with its target text, or give None for a pair that cannot be learned.

    Also counts those by their cause: `empty`, `too_long` or `unwritable`.
    """
    network, skipped = decoder.network, Counter[str]()
    banned = set(network.banned_ids)
    sources, targets = decoder.whole_sources(inputs), decoder.encode_targets(inputs, texts)
    pairs: list[Pair | None] = []
    for item, text, source, target in zip(inputs, texts, sources, targets, strict=True):
        pair = None
        if not (item.text.strip() and text.strip()):
            skipped["empty"] += 1
        elif (
            len(source) > network.max_source_length
            or len(target) > decoder.max_length
            or max(len(source), len(target)) - 1 > network.max_training_length
        ):
            skipped["too_long"] += 1
        elif not banned.isdisjoint(target):
            # Such as a character that BPE never saw: the text has probability 0.
            skipped["unwritable"] += 1
        else:
            pair = source, target
        pairs.append(pair)
    return pairs, skipped


def token_places(network: Network, text: str, ids: Ids) -> list[tuple[int, int]]:
    """Give the start and the end in `text` of each of its token `ids`, the end token included.

    A token that spells no whole character takes the next one.
    """
    prefixes = network.decode([[*ids[:count], ids[-1]] for count in range(1, len(ids))], None)
    spelled = prefixes[-1] if prefixes else ""
    # A tokeniser may normalise the text, and has no token for some characters.
    in_text = np.full(len(spelled) + 1, len(text))
    for block in Levenshtein.opcodes(spelled, text):
        offsets = block.dest_start + np.arange(block.src_end - block.src_start)
        in_text[block.src_start : block.src_end] = offsets.clip(max=block.dest_end)
    ends = [0, *(in_text[Prefix.similarity(prefix, spelled)] for prefix in prefixes)]
    places = []
    for previous_end, end in pairwise(np.maximum.accumulate(ends).tolist()):
        start = len(text) - len(text[previous_end:].lstrip())
        places.append((start, max(end, start + 1)))
    return [*places, (len(text), len(text) + 1)]
