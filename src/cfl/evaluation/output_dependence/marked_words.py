"""Do marks depend on the output? Then they fall on the same words from one source to the next."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from cfl.evaluation.output_dependence.p_values import dependence_p_value
from cfl.features.tokens import worst_marks
from cfl.feedback.screened import ScreenedFeedback
from cfl.records import Marked
from cfl.runtime import ranks
from cfl.storage.folds import FOLDS
from cfl.words import word_places

SAMPLED_OUTPUTS = 5000
# A word's record is shrunk as if it had also occurred this often, and been marked like any other.
PRIOR_COUNT = 3
# Marks that fell at random would follow these too.
SHAPE = ["length", "is_first", "is_last", "exposure"]


def marks_p_value(screened: ScreenedFeedback, seed: int) -> float:
    """Test whether a word's record of marks in other folds predicts its marks in an output."""
    words = pd.DataFrame(_words(screened, seed), columns=["row", "bucket", "word", *SHAPE, "wrong"])
    if words.empty:
        return 1.0

    def within_row(columns: list[str]) -> pd.DataFrame:
        values = words[columns].astype(float)
        return values - values.groupby(words["row"]).transform("mean")

    wrong = within_row(["wrong"])["wrong"]
    everywhere = wrong.groupby(words["word"])
    in_fold = wrong.groupby([words["word"], words["bucket"] % FOLDS])
    total = everywhere.transform("sum") - in_fold.transform("sum")
    count = everywhere.transform("size") - in_fold.transform("size")
    words["record"] = total / (count + PRIOR_COUNT)
    z = np.c_[within_row(["record"]), np.ones(len(words)), within_row(SHAPE), wrong]
    share = ranks.share(len(z))
    part = torch.tensor(z[share]), torch.tensor(words["bucket"].to_numpy()[share])
    return dependence_p_value([part], z.shape[1])


def _words(screened: ScreenedFeedback, seed: int) -> Iterator[tuple[object, ...]]:
    """For each word of each marked output: its row, bucket, text, `SHAPE`, and whether marked."""
    outputs = (
        (bucket, feedback.marked)
        for block in screened.all_batches(SAMPLED_OUTPUTS, seed)
        for bucket, feedback in zip(block.rows.buckets, block.feedback_items, strict=True)
    )
    for row, (bucket, marked) in enumerate(outputs):
        if not marked:
            continue
        places = word_places(marked.text)
        gravity, exposure = worst_marks(places, marked.spans), _exposure(places, marked)
        for index, (start, end) in enumerate(places):
            word = marked.text[start:end].casefold()
            shape = len(word), index == 0, index == len(places) - 1, exposure[index]
            yield row, bucket, word, *shape, gravity[index] > 0


def _exposure(words: list[tuple[int, int]], marked: Marked) -> NDArray[np.float64]:
    """Each word's chance of being touched, if marks of these widths fell anywhere in the text."""
    starts, ends = np.reshape(words, (-1, 2)).T
    spared = np.ones(len(words))
    for width, count in Counter(span.end - span.start for span in marked.spans).items():
        room = len(marked.text) - width + 1
        touching = np.minimum(ends, room) - np.maximum(starts - width + 1, 0)
        spared *= (1 - touching / room) ** count
    return 1 - spared
