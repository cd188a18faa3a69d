"""The features, which are found for many lists at once, against their plain definitions."""

from random import Random

import numpy as np
import pytest
import torch
from scipy.sparse import random_array

from cfl import Candidate, Input
from cfl.features.choice_space import ChoiceSpace, Context
from cfl.features.contrasts import contrast_matrix
from cfl.features.space import Features
from cfl.policies.sparse_rows import as_tensors, product
from cfl.texts import canonical
from cfl.words import split_words

WORDS = ["a", "Bob", "the", "The", "dog's", "42", "漢字", "word", "word", "x-y", "\u00a0", "Zoë."]


def ngrams(text, order):
    words = split_words(canonical(text))
    return [tuple(words[k : k + order]) for k in range(len(words) - order + 1)]


def defined(item, text):
    source, output = (split_words(canonical(one)) for one in (item.text, text))
    long_words = [word for word in output if len(word) > 3]
    names = {word for word in source[1:] if word[0].isupper() or word[0].isdigit()}
    found = {
        "words": len(output),
        "untranslated_words": len({w for w in source if len(w) > 2 and w.islower()} & {*output}),
        "repeated_words": len(long_words) - len(set(long_words)),
        "dropped_names": len(names - {*output}),
    }
    for order in (1, 2, 3, 4):
        own, lists = ngrams(text, order), [ngrams(c.text, order) for c in item.candidates]
        shares = [np.mean([gram in other for other in lists]) for gram in set(own)]
        found[f"agreement_{order}grams"] = np.mean(shares or [0])
        if order <= 2:
            copied = [gram in ngrams(item.text, order) for gram in own]
            found[f"copied_{order}grams"] = np.mean(copied or [0])
            found[f"repeated_{order}grams"] = 1 - len(set(own)) / len(own) if own else 0
    return found


def test_counts_and_shares_are_as_defined():
    random = Random(0)

    def text():
        return " ".join(random.choices(WORDS, k=random.randint(0, 7)))

    inputs = [Input(text(), [Candidate(text()) for _ in range(1 + k % 4)]) for k in range(100)]
    features = Features(inputs)
    columns = features.text_columns | features.list_columns
    expected = [defined(item, one.text) for item in inputs for one in item.candidates]
    for name in expected[0]:
        assert columns[name] == pytest.approx([row[name] for row in expected]), name


def test_an_output_is_found_at_its_first_place_in_its_own_list():
    lists = [[Candidate(text) for text in texts] for texts in ("ab", "bcb")]
    features = Features([Input("x", listed) for listed in lists])
    assert features.find_entries([1, 0, 0, 1], ["b ", "b", "c", "c"]).tolist() == [2, 1, -1, 3]


def test_a_contrast_is_an_entry_less_the_weighted_mean_of_its_own_list():
    lists = Features([Input("x", list(map(Candidate, texts))) for texts in ("ab", "c", "def")])
    values, baseline = np.array([1, 5, 7, 10, 20, 40]), np.array([3, 1, 0, 0, 2, 2])
    contrasts = contrast_matrix(lists, np.array([3, 0, 1]), baseline, np.array([1, 1, 4]))
    assert (contrasts @ values).tolist() == [10 - 30, 1 - 2, 2 * (5 - 2)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("density", [0, 0.1])
def test_a_sparse_product_and_its_gradient_are_the_dense_ones(device, density):
    matrix = random_array((7, 50), density=density, format="csr", dtype=np.float32, random_state=0)
    weights = torch.linspace(-1, 1, 50, device=device, requires_grad=True)
    tensors = {name: part.to(device) for name, part in as_tensors(matrix).items()}
    both = product(tensors, weights), torch.tensor(matrix.toarray(), device=device) @ weights
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(one.exp().sum(), weights) for one in both))


def test_a_routers_sparse_features_differ_within_a_list_as_its_dense_ones_do():
    engines = [Candidate(name, system=name) for name in ("a", "b", "c")]
    lists = Features([Input("w " * k, engines, context={"tier": k % 2}) for k in range(1, 9)])
    contexts = [Context(None, mean=2, deviation=0.1), Context("tier")]
    space = ChoiceSpace.fit(lists, contexts=contexts, reads_outputs=False)
    dense, sparse = space.dense(lists), space.dense_within_lists(lists).toarray()
    first = lists.starts[lists.row]
    assert np.abs(sparse).max() == 3
    np.testing.assert_allclose(sparse - sparse[first], dense - dense[first], atol=1e-5)
