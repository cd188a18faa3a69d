"""Do marks depend on the output? Then they fall on the same words from one source to the next."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from cfl.evaluation.dependence import dependence_p_value
from cfl.features.tokens import TOKEN, gravity_of_pieces
from cfl.feedback.screened import ScreenedFeedback
from cfl.records import Marked
from cfl.runtime import ranks
from cfl.storage.folds import FOLDS

SAMPLED_OUTPUTS = 5000
# A word's record is shrunk as if it had gone this often as any other word does.
PRIOR_COUNT = 3
# Marks that fell at random would follow these too.
SHAPE = ["length", "is_first", "is_last", "exposure"]


def marks_p_value(screened: ScreenedFeedback, seed: int) -> float:
    words = pd.DataFrame(_words(screened, seed), columns=["row", "bucket", "word", *SHAPE, "wrong"])
    if words.empty:
        return 1.0

    def within_row(columns: list[str]) -> pd.DataFrame:
        values = words[columns].astype(float)
        return values - values.groupby(words["row"]).transform("mean")

    wrong = within_row(["wrong"])["wrong"]
    everywhere, own = (
        wrong.groupby(k) for k in (words["word"], [words["word"], words["bucket"] % FOLDS])
    )
    total, count = (everywhere.transform(how) - own.transform(how) for how in ("sum", "size"))
    words["record"] = total / (count + PRIOR_COUNT)
    z = np.c_[within_row(["record"]), np.ones(len(words)), within_row(SHAPE), wrong]
    share = ranks.share(len(z))
    part = torch.tensor(z[share]), torch.tensor(words["bucket"].to_numpy()[share])
    return dependence_p_value([part], z.shape[1])


def _words(screened: ScreenedFeedback, seed: int) -> Iterator[tuple[object, ...]]:
    blocks = screened.all_blocks(SAMPLED_OUTPUTS, seed)
    feedback_items = (
        pair for b in blocks for pair in zip(b.rows.buckets, b.feedback_items, strict=True)
    )
    for row, (bucket, feedback_item) in enumerate(feedback_items):
        if marked := feedback_item.marked:
            found = list(TOKEN.finditer(marked.text))
            places = [word.span() for word in found]
            gravity, exposure = gravity_of_pieces(places, marked.spans), _exposure(places, marked)
            for place, word in enumerate(match.group().casefold() for match in found):
                yield (
                    row,
                    bucket,
                    word,
                    len(word),
                    place == 0,
                    place == len(found) - 1,
                    exposure[place],
                    gravity[place] > 0,
                )


def _exposure(places: list[tuple[int, int]], marked: Marked) -> NDArray[np.float64]:
    """Each word's chance of being touched, if marks of these widths fell anywhere in the text."""
    starts, ends = np.reshape(places, (-1, 2)).T
    spared = np.ones(len(places))
    for width, count in Counter(span.end - span.start for span in marked.spans).items():
        room = len(marked.text) - width + 1
        touching = np.minimum(ends, room) - np.maximum(starts - width + 1, 0)
        spared *= (1 - touching / room) ** count
    return 1 - spared
