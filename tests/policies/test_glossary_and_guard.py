from pathlib import Path

import pandas as pd
import pytest
from support.chat_server import ChatServer
from support.shop import FIXED, NEW, translated
from support.toy import write_lines

import cfl

GLOSSARY = pd.DataFrame({"source": ["cart"], "target": ["panier"]})


def chosen(source, *outputs, **options):
    systems = {f"engine {k}": [text] for k, text in enumerate(outputs)}
    settings = cfl.TranslateSettings(source=[source], systems=systems, **options)
    return cfl.translate(settings)[0]


def test_a_candidate_with_the_term_is_preferred_unless_it_breaks_a_placeholder():
    assert chosen("the cart", "le chariot", "les paniers", glossary=GLOSSARY) == "les paniers"
    assert chosen("the file", "le fichier", "le panier", glossary=GLOSSARY) == "le fichier"
    assert chosen("%d cart", "%d chariot", "d panier", glossary=GLOSSARY) == "%d chariot"


def test_words_to_avoid_are_replaced_only_where_the_source_has_the_term():
    glossary = GLOSSARY.assign(avoid="chariot")
    assert translated(policy=None, glossary=glossary) == FIXED
    assert translated("The wagon", NEW[1], None, glossary=glossary) == NEW[1]


def test_a_glossary_of_several_languages_needs_to_be_told_one():
    glossary = pd.DataFrame({"en": ["cart"], "fr": ["panier"], "de": ["Korb"]})
    outputs = ("chariot", "panier", "Korb")
    assert chosen("cart", *outputs, glossary=glossary, field_values=["language=de"]) == "Korb"
    with pytest.raises(cfl.CflError, match="--field language=CODE"):
        chosen("cart", *outputs, glossary=glossary)


def test_terms_go_into_the_prompt_and_a_log_remembers_them(run):
    GLOSSARY.to_csv("terms.csv", index=False)
    source = write_lines(Path("source"), ["s1 file"])
    with ChatServer() as server:
        options = {"model": "m", "system_prompt": "Be kind.", "glossary": "terms.csv"}
        run("log", policy=server.address, **options, source=source, out="log")
        run("translate", policy="log", source=write_lines(Path("new"), ["s1 cart"]))
        server.shutdown()
    first, last = (server.requests[k]["messages"][0]["content"] for k in (0, -1))
    assert (first, last) == ("Be kind.", 'Be kind.\nTranslate "cart" as "panier".')


def test_a_broken_output_is_never_drawn_while_an_intact_one_exists(serve):
    server = serve(explore=1)
    texts = ("{nom} part", "{name} part", "{name} sort")
    answers = [server.respond("{name} leaves", list(map(cfl.Candidate, texts))) for _ in range(30)]
    assert {(answer.y, answer.propensity) for answer in answers} == {(y, 0.5) for y in texts[1:]}
    assert server.respond("{name} leaves", [cfl.Candidate("part")]).y == "part"
