import pytest

from cfl.memory.entries import Scope
from cfl.memory.terms import Glossary, Term, count_met, with_terms

TERMS = [Term("cart", "panier"), Term("golf cart", "voiturette"), Term("IT", "DSI")]


@pytest.mark.parametrize(
    ("source", "targets"),
    [
        ("Two Carts", ["panier"]),
        ("A golf cart", ["voiturette"]),
        ("Cartography is it", []),
        ("Ask IT", ["DSI"]),
    ],
)
def test_a_source_calls_for_its_longest_terms_in_any_form(source, targets):
    assert [term.target for term in Glossary(TERMS).terms_in(source, Scope())] == targets


def test_a_term_holds_for_its_language_and_client():
    glossary = Glossary([Term("cart", "panier", language="fr", client="a")])
    scopes = [Scope("fr-ca", "a"), Scope("de", "a"), Scope("fr", "b")]
    assert [len(glossary.terms_in("cart", scope)) for scope in scopes] == [1, 0, 0]


@pytest.mark.parametrize(
    ("target", "output", "count"),
    [
        ("Vorgang", "den Nachfolgevorgang", 1),
        ("корзина", "в корзине", 1),
        ("购物车", "打开购物车", 1),
        ("购物车", "购买物品", 0),
        ("or", "pour", 0),
    ],
)
def test_an_output_has_a_term_in_any_form(target, output, count):
    assert count_met([Term("x", target)], output) == count


@pytest.mark.parametrize(
    ("output", "edited"),
    [
        ("Compte : le compte.", "Compte client : le compte client."),
        ("Le compte client", "Le compte client"),
        ("Les comptes", "Les comptes"),
    ],
)
def test_only_the_very_words_to_avoid_are_replaced(output, edited):
    assert with_terms([Term("account", "compte client", "compte")], "account", output) == edited
