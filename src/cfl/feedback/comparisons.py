"""Feedback as rerankers and reward models take it: outputs of one source, with their grades."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cfl.feedback.base import Grades
from cfl.feedback.logged_lists import complete_lists
from cfl.feedback.screened import FeedbackBatch
from cfl.policies.policy import Policy
from cfl.records import Candidate, Input, Output
from cfl.rewards.base import GradedLists
from cfl.texts import canonical


def comparisons_in(batch: FeedbackBatch, uses_lists: bool) -> Iterator[GradedLists]:
    """Yield the rows' own lists with the feedback's grades, and then pairs as lists of two.

    An item gives its pair unless it grades a list that already has the pair's better text.
    """
    lists: list[tuple[Input, Grades, float]] = []
    pairs: list[tuple[Input, Grades, float]] = []
    for request, feedback, weight in zip(
        batch.rows.inputs, batch.feedback_items, batch.weights, strict=True
    ):
        listed = [canonical(c.text) for c in request.candidates] if uses_lists else []
        grades = feedback.grades(listed)
        grades_list = np.isfinite(grades).sum() > 1
        if grades_list:
            lists.append((request, grades, weight))
        pair = feedback.pair
        if pair and not (grades_list and pair.chosen in listed):
            texts = [pair.chosen, pair.rejected]
            with_pair = replace(request, candidates=[Candidate(text) for text in texts])
            pairs.append((with_pair, feedback.grades(texts), weight))
    for group, are_listed in ((lists, True), (pairs, False)):
        if group:
            inputs, all_grades, weights = zip(*group, strict=True)
            yield GradedLists(inputs, np.concatenate(all_grades), np.array(weights), are_listed)


def graded_lists(policy: Policy, batch: FeedbackBatch) -> GradedLists:
    """Return the policy's list for each of B rows, with the feedback's [N] grades.

    Where the feedback grades only a pair, both of its texts are added to the list.
    """
    rows = complete_lists(policy, batch.rows)
    pairs = [None if feedback.marked else feedback.pair for feedback in batch.feedback_items]
    if any(pairs):
        for field in ("chosen", "rejected"):
            outputs = [
                Output(getattr(pair, field)) if pair else output
                for pair, output in zip(pairs, rows.outputs, strict=True)
            ]
            rows = complete_lists(policy, replace(rows, outputs=outputs))
    all_grades = []
    for feedback, request in zip(batch.feedback_items, rows.inputs, strict=True):
        grades = feedback.grades([candidate.text for candidate in request.candidates])
        # A list that the feedback says nothing of gets equal grades, and so teaches nothing.
        all_grades.append(np.zeros(len(grades)) if np.isnan(grades).all() else grades)
    return GradedLists(rows.inputs, np.concatenate(all_grades), batch.weights, True)
