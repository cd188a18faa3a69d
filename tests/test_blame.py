import numpy as np
import pytest
from tiny_models import tiny_policy

import cfl
from cfl.learners.offline.lessons.blame import Blame
from cfl.learners.offline.lessons.networks import NetworkTutor
from cfl.logging.schema import Rows
from cfl.records import Marked, Span

WORDS = ["le", "chat", "dort", "ici", "bien", "faux"]


def rated(texts, rewards, lists=None):
    listed = [list(map(cfl.Candidate, some)) for some in lists or [()] * len(texts)]
    inputs = [cfl.Input(f"source {row}", some) for row, some in enumerate(listed)]
    outputs = list(map(cfl.Output, texts))
    return Rows(list(map(str, range(len(texts)))), inputs, outputs, np.array(rewards, float))


def test_the_word_that_turns_up_in_badly_rated_outputs_is_blamed():
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, 4, replace=False)) for _ in range(200)]
    blame = Blame(rated(texts, [0.75**2 if "faux" in text else 1 for text in texts]))
    (doubts,) = blame.doubts(rated(["ici faux le chat"], [0.75**2]))
    assert doubts == pytest.approx([0, 1, 0, 0], abs=0.1)


def test_a_new_word_is_blamed_where_the_rest_of_its_list_does_without_it():
    def rows(numbers):
        texts = [f"a{n} b{n} c{n} d{n}" for n in numbers]
        lists = [
            [text, text.replace(f"{'abcd'[n % 4]}{n}", "x") if n % 3 else text]
            for n, text in zip(numbers, texts, strict=True)
        ]
        return rated(texts, [0.75**2 if n % 3 else 1 for n in numbers], lists)

    doubts = Blame(rows(range(120))).doubts(rows([1000, 1001, 1003]))
    assert [one.argmax() for one in doubts] == [0, 1, 3]
    assert min(one.max() for one in doubts) > 0.6


def test_doubts_add_up_to_what_each_rating_implies():
    texts, rewards = ["le chat dort", "", "ici", "le faux chat dort"], [0.64, 0.5, 1, 0]
    for seen in (rated(texts, rewards), rated([], [])):
        doubts = Blame(seen).doubts(rated(texts, rewards))
        assert list(map(len, doubts)) == [3, 0, 1, 4]
        assert [one.sum() for one in doubts] == pytest.approx([0.6, 0, 0, 3], abs=1e-3)


def test_a_doubted_word_is_pushed_down_as_far_as_the_word_before_it_is_right(tiny_models):
    tutor = NetworkTutor(policy := tiny_policy(tiny_models["t5"], max_length=9), 100)
    tutor._typical_length = 1
    marked = Marked("a b c", [Span(0, 1, 0.5), Span(2, 3, 1.0), Span(4, 5, 0.25)])
    exercise = tutor._doubted(marked, [2], policy.network.encode_targets([marked.text])[0])
    assert exercise.right.tolist() == [0.5, 0, 0.75, 0]
    assert exercise.wrong.tolist() == pytest.approx([0.6, 0.6, 0, 0])
