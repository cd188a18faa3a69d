"""Which words of an output its rating is about, inferred from all the log's ratings.

A rating says how much of an output is right, and not which part. But a word that keeps turning up
in badly rated outputs, or that the rest of its list does without, is the likely one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse
from scipy.special import expit

from cfl.features.tokens import TOKEN, Tokens, combine
from cfl.logging.feedback.marks import dropped_words
from cfl.logging.schema import Rows
from cfl.records import Input

Floats = NDArray[np.float64]
HASHED, TRAITS = 1 << 18, 8
WORD_PENALTY, TRAIT_PENALTY = 0.5, 0.01
# Even an output with the worst rating has some words right.
LEAST_RIGHT = 0.25
MAX_SHIFT, BISECTIONS = 12.0, 30
TINY = 1e-6


@dataclass(frozen=True)
class Words:
    """The W words of B rated outputs."""

    features: sparse.csr_array
    tokens: Tokens
    right_share: Floats
    """[B]: what the rating implies. One wrong word costs a rating more than its share."""

    @classmethod
    def of(cls, rows: Rows) -> "Words":
        texts = [TOKEN.findall(text) for text in rows.texts]
        words, lower = Tokens.of(texts), Tokens.of([[w.lower() for w in text] for text in texts])
        padded = words.with_boundaries().hashes
        places = np.arange(len(words.hashes)) + 2 * words.owner + 1
        neighbours = (combine(padded[places + step], words.hashes) for step in (-1, 1))
        keys = [words.hashes, lower.hashes, *neighbours]
        columns = np.stack([combine(key, kind) % HASHED for kind, key in enumerate(keys)], 1)
        starts = np.arange(0, columns.size + 1, len(keys))
        hashed = sparse.csr_array(
            (np.ones(columns.size), columns.ravel().astype(np.int64), starts),
            (len(columns), HASHED),
        )
        traits = [row for pair in zip(rows.inputs, texts, strict=True) for row in _traits(*pair)]
        features = sparse.hstack(
            [sparse.csr_array(np.reshape(traits, (-1, TRAITS))), hashed], "csr"
        )
        share = np.sqrt(rows.rewards.clip(LEAST_RIGHT**2, 1))
        return cls(features, words, share)


def _traits(item: Input, words: Sequence[str]) -> list[list[float]]:
    in_source, kept = set(TOKEN.findall(item.text.lower())), np.ones(len(words))
    for candidate in item.candidates:
        kept[dropped_words(words, TOKEN.findall(candidate.text))] -= 1 / len(item.candidates)
    return [
        [
            *(1.0, kept[place], np.log(len(words)), place == 0, place == len(words) - 1),
            *(word.lower() in in_source, word.isalpha(), word[0].isupper()),
        ]
        for place, word in enumerate(words)
    ]


class Blame:
    """A logistic model of each word's being right, whose mean in an output fits the rating."""

    def __init__(self, rows: Rows) -> None:
        words = Words.of(rows)
        used = np.union1d(np.arange(TRAITS), words.features.indices)
        features, tokens, wanted = words.features[:, used], words.tokens, words.right_share
        penalty = np.where(used < TRAITS, TRAIT_PENALTY, WORD_PENALTY)

        def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
            right = expit(features @ weights)
            share = tokens.mean(right, tokens.owner).clip(TINY, 1 - TINY)
            fit = tokens.lengths @ (wanted * np.log(share) + (1 - wanted) * np.log1p(-share))
            slope = ((share - wanted) / (share * (1 - share)))[tokens.owner] * right * (1 - right)
            return penalty @ weights**2 / 2 - fit, features.T @ slope + penalty * weights

        found = optimize.minimize(
            loss_and_gradient, np.zeros(len(used)), jac=True, method="L-BFGS-B"
        )
        self._weights = np.zeros(TRAITS + HASHED)
        self._weights[used] = found.x

    def doubts(self, rows: Rows) -> list[Floats]:
        """Each word's chance of being wrong, shifted in each output to agree with its rating."""
        words = Words.of(rows)
        tokens, owner = words.tokens, words.tokens.owner
        odds, shift = words.features @ self._weights, np.zeros(len(rows))
        for halvings in range(1, BISECTIONS):
            lacking = words.right_share - tokens.mean(expit(odds + shift[owner]), owner)
            shift += np.sign(lacking) * MAX_SHIFT / 2**halvings
        return np.split(expit(-odds - shift[owner]), tokens.starts[1:])
