"""Features of candidates that several engines wrote for one source."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from cfl.features.dense import Columns
from cfl.features.lists import Lists
from cfl.features.tokens import Tokens, combine_hashes

ENGINE_PREFIX = "engine:"
# An output also counts toward the engines that it resembles, so one rating informs several.
RESEMBLANCE = 2.0
MIN_SPREAD = 0.01


def writers(lists: Lists, engines: Sequence[str]) -> NDArray[np.intp]:
    """Return each candidate's engine by its place, or -1 for another, as [N]."""
    places: dict[str | None, int] = {name: place for place, name in enumerate(engines)}
    return np.fromiter(map(places.get, lists.systems, repeat(-1)), np.intp, len(lists))


def engine_indicators(lists: Lists, engines: Sequence[str]) -> NDArray[np.float64]:
    """Return [N, E], with 1 under the engine that wrote each candidate and 0 elsewhere."""
    return (writers(lists, engines)[:, None] == np.arange(len(engines))).astype(float)


def mean_similarity(lists: Lists, cosines: csr_array) -> NDArray[np.float64]:
    """Return each candidate's mean of `cosines` [N, N] with the others of its list, [N]."""
    return cosines.sum(1) / np.maximum(lists.sizes[lists.row] - 1, 1)


def engine_features(lists: Lists, cosines: csr_array, engines: Sequence[str]) -> Columns:
    """Return how far each candidate agrees with the others, and which engines it resembles."""
    wrote = engine_indicators(lists, engines)
    agreement = mean_similarity(lists, cosines)
    above_mean = agreement - lists.list_mean(agreement)
    spread = np.sqrt(lists.list_mean(above_mean**2))
    others_by_engine = np.add.reduceat(wrote, lists.starts)[lists.row] - wrote
    similarity_by_engine = cosines @ wrote / np.maximum(others_by_engine, 1)
    resembles = np.where(others_by_engine, similarity_by_engine - agreement[:, None], 0)
    by_engine = wrote + RESEMBLANCE * resembles
    return {
        "list_agreement": lists.list_mean(agreement),
        # The root keeps a list with one wild output from outweighing many ordinary ones.
        "consensus": above_mean / np.sqrt(spread + MIN_SPREAD),
        **{ENGINE_PREFIX + name: by_engine[:, k] for k, name in enumerate(engines)},
    }


def similarities(lists: Lists) -> csr_array:
    """Return [N, N]: the cosine of character 3- and 4-grams with each other entry of one list."""
    padded = [f" {text} " for text in lists.texts]
    lengths = np.array(list(map(len, padded)), dtype=np.int64)
    codes = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), np.uint32)
    characters = Tokens(codes.astype(np.uint64), np.repeat(np.arange(len(lists)), lengths), lengths)
    trigrams, trigram_owner = characters.ngrams(3)
    fourgrams, fourgram_owner = characters.ngrams(4)
    hashes, owner = np.r_[trigrams, fourgrams], np.r_[trigram_owner, fourgram_owner]
    # Each list has columns of its own, so candidates of different lists share none.
    column, distinct = pd.factorize(combine_hashes(hashes, lists.row[owner]))
    vectors = csr_array((np.ones(len(owner)), (owner, column)), shape=(len(lists), len(distinct)))
    sizes = np.diff(vectors.indptr)
    vectors.data = np.repeat(np.maximum(sizes, 1) ** -0.5, sizes)
    cosines = vectors @ vectors.T
    return csr_array(cosines - diags_array(cosines.diagonal()))
