"""Lessons as rerankers and reward models take them: outputs of one source, with their grades."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cfl.feedback.base import Grades
from cfl.feedback.screened import FeedbackBatch
from cfl.logging.lists import complete_lists
from cfl.policies.policy import Policy
from cfl.records import Candidate, Input, Output
from cfl.rewards.base import GradedLists
from cfl.texts import canonical


def comparisons_in(block: FeedbackBatch, uses_lists: bool) -> Iterator[GradedLists]:
    """A lesson grades its row's list where it can, and its own pair where the list lacks that."""
    groups: dict[bool, list[tuple[Input, Grades, float]]] = {True: [], False: []}
    for item, feedback_item, weight in zip(
        block.rows.inputs, block.feedback_items, block.weights, strict=True
    ):
        listed = [canonical(candidate.text) for candidate in item.candidates] * uses_lists
        if grades_list := np.isfinite(grades := feedback_item.grades(listed)).sum() > 1:
            groups[True].append((item, grades, weight))
        if (pair := feedback_item.pair) and not (grades_list and pair.chosen in listed):
            texts = [pair.chosen, pair.rejected]
            own = replace(item, candidates=list(map(Candidate, texts)))
            groups[False].append((own, feedback_item.grades(texts), weight))
    for are_listed, group in groups.items():
        if group:
            inputs, grades_of, weights = zip(*group, strict=True)
            yield GradedLists(inputs, np.concatenate(grades_of), np.array(weights), are_listed)


def graded_lists(policy: Policy, block: FeedbackBatch) -> GradedLists:
    """Each row's list for this policy, and both texts where a lesson grades only a pair."""
    rows = complete_lists(policy, block.rows)
    pairs = [
        None if feedback_item.marked else feedback_item.pair
        for feedback_item in block.feedback_items
    ]
    for side in ("chosen", "rejected") if any(pairs) else ():
        wanted = [
            Output(getattr(p, side)) if p else o for p, o in zip(pairs, rows.outputs, strict=True)
        ]
        rows = complete_lists(policy, replace(rows, outputs=wanted))
    grades = [
        feedback_item.grades([candidate.text for candidate in item.candidates])
        for feedback_item, item in zip(block.feedback_items, rows.inputs, strict=True)
    ]
    # A list that a lesson says nothing of is level, and so teaches nothing.
    grades = [np.zeros(len(some)) if np.isnan(some).all() else some for some in grades]
    return GradedLists(rows.inputs, np.concatenate(grades), block.weights, True)
