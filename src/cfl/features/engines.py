"""Features of candidates that several engines wrote for one source."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from cfl.features.dense import Columns
from cfl.features.lists import Lists
from cfl.features.tokens import Tokens, combine

ENGINE_PREFIX = "engine:"
# An output that resembles an engine's shares in that engine's standing, by this factor.
RESEMBLANCE = 2.0
MIN_SPREAD = 0.01


def engine_shares(lists: Lists, engines: Sequence[str]) -> NDArray[np.float64]:
    """[N, E]: 1 under the engine that wrote each candidate."""
    places = {name: place for place, name in enumerate(engines)}
    own = np.array([places.get(c.system or "", -1) for c in lists.candidates])
    return 1.0 * (own[:, None] == np.arange(len(engines)))


def engine_features(lists: Lists, alike: csr_array, engines: Sequence[str]) -> Columns:
    """How far each candidate agrees with the others, and which engines it resembles."""
    wrote = engine_shares(lists, engines)
    agreement = alike.sum(1) / np.maximum(lists.sizes[lists.row] - 1, 1)
    above = agreement - lists.list_mean(agreement)
    others = np.add.reduceat(wrote, lists.starts)[lists.row] - wrote
    resembles = np.where(others, alike @ wrote / np.maximum(others, 1) - agreement[:, None], 0)
    standing = wrote + RESEMBLANCE * resembles
    return {
        "list_agreement": lists.list_mean(agreement),
        # The root keeps a list with one wild output from outweighing many ordinary ones.
        "consensus": above / np.sqrt(np.sqrt(lists.list_mean(above**2)) + MIN_SPREAD),
        **{ENGINE_PREFIX + name: standing[:, k] for k, name in enumerate(engines)},
    }


def similarities(lists: Lists) -> csr_array:
    """[N, N]: the cosine of character 3- and 4-grams with each other entry of the same list."""
    padded = [f" {text} " for text in lists.texts]
    lengths = np.array(list(map(len, padded)), dtype=np.int64)
    codes = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), np.uint32)
    characters = Tokens(codes.astype(np.uint64), np.repeat(np.arange(len(lists)), lengths), lengths)
    hashes, owner = map(np.concatenate, zip(*map(characters.ngrams, (3, 4)), strict=True))
    column, grams = pd.factorize(combine(hashes, lists.row[owner]))
    held = csr_array((np.ones(len(owner)), (owner, column)), shape=(len(lists), len(grams)))
    sizes = np.diff(held.indptr)
    held.data = np.repeat(np.maximum(sizes, 1) ** -0.5, sizes)
    cosines = held @ held.T
    return csr_array(cosines - diags_array(cosines.diagonal()))
