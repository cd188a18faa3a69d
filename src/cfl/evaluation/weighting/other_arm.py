"""Rows of an A/B test between two decoders, in which each request called only one of them."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from cfl.evaluation.study.filters import ServedArm
from cfl.evaluation.study.list_arrays import Mask
from cfl.logging.manifest import ABSplit, model_changes
from cfl.logging.store import Log
from cfl.policies.decoder import lists_key
from cfl.policies.policy import Policy


def went_to_other_decoder(policy: Policy, log: Log, table: pa.Table) -> Mask:
    """Say of each row, [B], whether it was drawn for the rival of this policy's decoder.

    The propensities of its own arm allow for those, so an equal text there must not count again.
    """
    own_key, is_other = lists_key(policy.describe()), np.zeros(len(table), dtype=bool)
    changes = model_changes(log.manifest)
    for step, following in pairwise([*changes, {"time": None}]):
        if not step.get("calls_one_arm"):
            continue
        keys = {version: lists_key(log.author_of(version).policy) for version in step["versions"]}
        tested, control = step["versions"]
        split = ABSplit(tested, control, step["time"], following["time"])
        for version, key in keys.items():
            if key != own_key and own_key in keys.values():
                is_other |= ServedArm(version, split)(table)
    return is_other
