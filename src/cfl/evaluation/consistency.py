"""Do marks depend on the output? Then they fall on the same words from one source to the next."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from cfl.evaluation.dependence import dependence_p_value
from cfl.features.tokens import TOKEN, gravity_of_pieces
from cfl.logging.feedback.survey import Survey
from cfl.runtime import ranks
from cfl.storage.folds import FOLDS

SAMPLED_OUTPUTS = 5000
# A word's record is shrunk as if it had gone this often as any other word does.
PRIOR_COUNT = 3
# Marks that fell at random would follow these too.
SHAPE = ["length", "is_first", "is_last"]


def marks_p_value(survey: Survey, seed: int) -> float:
    words = pd.DataFrame(_words(survey, seed), columns=["row", "bucket", "word", *SHAPE, "wrong"])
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


def _words(survey: Survey, seed: int) -> Iterator[tuple[object, ...]]:
    blocks = survey.all_blocks(SAMPLED_OUTPUTS, seed)
    lessons = (pair for b in blocks for pair in zip(b.rows.buckets, b.lessons, strict=True))
    for row, (bucket, lesson) in enumerate(lessons):
        if marked := lesson.marked:
            found = list(TOKEN.finditer(marked.text))
            gravity = gravity_of_pieces([word.span() for word in found], marked.spans)
            for place, word in enumerate(match.group().casefold() for match in found):
                yield (
                    row,
                    bucket,
                    word,
                    len(word),
                    place == 0,
                    place == len(found) - 1,
                    gravity[place] > 0,
                )
