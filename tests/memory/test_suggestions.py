import random

import pytest
from support.shop import FIXED, NEW, shop_rows

from cfl.memory.entries import APPROVED, Entry, Scope, scope_of
from cfl.memory.memory import Memory, blocks_of
from cfl.memory.sentences import distance, has_paired_marks

FRENCH = Scope("fr")


def taught(rows, scope=FRENCH, **fields):
    memory = Memory()
    entries = [Entry(k, *row, scope=scope, **fields) for k, row in enumerate(rows)]
    for block in blocks_of(entries):
        memory.learn(block)
    return memory


def shop():
    return list(shop_rows()[["x", "y", "correction"]].itertuples(index=False, name=None))


def text_for(memory, source, output, scope=FRENCH):
    suggestion = memory.suggest(source, output, scope)
    return suggestion.text if suggestion else output


@pytest.mark.parametrize(
    "row",
    [
        ("Wish list", "Liste de souhaits", "Mes favoris"),
        ("Save", "Sauver", "Enregistrer"),
        ("Done!", "Fini!", "Fini\u00a0!"),
        ("Please sign in again.", "Veuillez signer encore.", "Veuillez vous reconnecter."),
        ("Cart", "手推车", "购物车"),
    ],
)
@pytest.mark.parametrize("scope", [FRENCH, Scope()])
def test_one_correction_is_enough_for_its_own_source(row, scope):
    assert text_for(taught([row], scope), *row[:2], scope) == row[2]


def test_a_near_match_gets_the_new_number_and_name():
    row = ("Anna has 12 new orders", "Anna a 12 nouveaux ordres", "Anna a reçu 12 commandes")
    found = text_for(taught([row]), "Paul has 7 new orders", "Paul a 7 nouveaux ordres")
    assert found == "Paul a reçu 7 commandes"


def test_a_recurring_edit_reaches_a_new_source_and_no_other_word():
    memory = taught(shop())
    assert text_for(memory, *NEW) == FIXED
    assert memory.suggest("Delete the file now", "Supprimer le fichier maintenant", FRENCH) is None


def test_no_edit_touches_a_placeholder():
    source, output = "Delete {chariot} or the cart", "Supprimer {chariot} ou le chariot"
    assert text_for(taught(shop()), source, output) == "Supprimer {chariot} ou le panier"
    careless = ("Hello %s, welcome", "Bonjour %s, bienvenue", "Bonjour, bienvenue")
    assert text_for(taught([careless] * 3), *careless[:2]) == careless[1]


def test_no_edit_leaves_half_a_change():
    rows = [(f"s{k}", f"We haven't seen item {k}", f"We have not seen item {k}") for k in range(60)]
    assert text_for(taught(rows), "t", "They haven't paid") == "They have not paid"


def test_no_edit_leaves_a_quotation_mark_alone():
    rows = [(f"s{k}", f"Wähle „Punkt {k}“ aus", f'Wähle "Punkt {k}" aus') for k in range(60)]
    rows += [(f"t{k}", f"Ende „Teil {k}“", f"Ende „Teil {k}") for k in range(60)]
    for output in ("Wähle „Neu“ aus", "Ende „Teil neu“", "Siehe „Neu“"):
        assert has_paired_marks(text_for(taught(rows), "u", output))


@pytest.mark.parametrize("asked", [Scope("de"), Scope()])
@pytest.mark.parametrize("known", [FRENCH, Scope()])
@pytest.mark.parametrize("kind", ["corrected", APPROVED])
def test_a_correction_never_crosses_into_another_language(asked, known, kind):
    right = "Ouvrir le panier"
    row = ("Open the cart", right if kind == APPROVED else "Ouvrir le chariot", right)
    memory = taught([row] * 3, known, kind=kind)
    assert memory.suggest("Open the cart", "Einkaufswagen öffnen", asked) is None
    assert text_for(memory, "Open the cart", "Ouvrir le chariot", known) == right


@pytest.mark.parametrize("fields", [{"language": "FR"}, {"tgt_lang": "fra_Latn", "src_lang": "en"}])
def test_a_language_is_found_in_any_spelling(fields):
    assert scope_of(fields, None) == FRENCH


def test_it_stops_where_editors_disagree_and_mostly_leave_the_output():
    draw, memory, before, after = random.Random(0), Memory(), 0, 0
    entries = []
    for row in range(1500):
        k = draw.randrange(40)
        output = f"Bonjour cher client{k} et merci"
        rewrite = f"Salut mot{draw.randrange(99)} client{k} tour{draw.randrange(99)}"
        entries.append(Entry(row, f"s{k}", output, draw.choice([output, output, rewrite])))
    for start in range(0, len(entries), 20):
        block = entries[start : start + 20]
        for entry, suggestion in zip(block, memory.learn(block), strict=True):
            before += distance(entry.output, entry.correction)
            after += distance(suggestion.text if suggestion else entry.output, entry.correction)
    assert after < 1.02 * before


def test_a_gate_that_loses_closes_and_opens_again():
    memory = taught(shop())
    for gate in memory.gates:
        gate.add_to_balance(-5)
        gate.balance = -6
    assert memory.suggest(*NEW, FRENCH) is None
    memory.learn([Entry(900 + k, *row, scope=FRENCH) for k, row in enumerate(shop()[:20])])
    assert text_for(memory, *shop()[0][:2]) == shop()[0][2]


def test_one_editor_cannot_outvote_the_others():
    source, output = "Open the cart", "Ouvrir le chariot"
    votes = [("ann", "panier"), ("bob", "panier"), ("cy", "panier"), *[("eve", "caddie")] * 200]
    memory = Memory()
    memory.add(
        Entry(k, source, output, f"Ouvrir le {word}", editor=editor, scope=FRENCH)
        for k, (editor, word) in enumerate(votes)
    )
    assert text_for(memory, source, output) == "Ouvrir le panier"
    assert "caddie" not in text_for(memory, *NEW)


def test_examples_are_the_nearest_sources_and_then_the_latest():
    memory = taught([("red house", "a", "b"), ("blue sky", "c", "d"), ("green tea", "e", "f")])
    found = memory.examples("a red house", FRENCH, 2)
    assert [entry.source for entry in found] == ["red house", "green tea"]
    assert memory.examples("a red house", Scope("de"), 2) == []
