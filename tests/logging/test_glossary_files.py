from pathlib import Path

import pytest

import cfl
from cfl.logging.glossary_files import read_glossary
from cfl.memory.terms import Term

TBX = """<{root} xml:lang="en"><text><body><{entry}>
<{section} xml:lang="fr">
  <tig><term>chariot</term><termNote type="administrativeStatus">deprecatedTerm-admn-sts</termNote></tig>
  <tig><term>caddie</term></tig>
  <tig><term>panier</term><termNote type="administrativeStatus">preferredTerm-admn-sts</termNote></tig>
</{section}>
<{section} xml:lang="en"><tig><term>cart</term></tig></{section}>
</{entry}></body></text></{root}>"""  # noqa: E501


def read(tmp_path, name, text, language=None):
    Path(tmp_path, name).write_text(text)
    return read_glossary(tmp_path / name, language)


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("source,target\ncart,panier\n", ""),
        ("\ufeffOur terms\n\nTarget Term;Source_Term;note\r\npanier; cart ;x\r\n;;\r\n", ""),
        (
            "stringID,sourceLang,targetLang,sourceString,targetString\n1,en,fr_FR,cart,panier\n",
            "fr-fr",
        ),
        ("id\ten\tfr\n1\tcart\tpanier\n", "fr"),
    ],
)
def test_a_table_gives_its_terms_however_it_was_saved(tmp_path, text, language):
    assert read(tmp_path, "terms.csv", text) == [Term("cart", "panier", language=language)]


@pytest.mark.parametrize(
    "names", [("martif", "termEntry", "langSet"), ("tbx", "conceptEntry", "langSec")]
)
def test_a_term_base_gives_synonyms_and_what_to_avoid(tmp_path, names):
    text = TBX.format(**dict(zip(("root", "entry", "section"), names, strict=True)))
    assert [(t.source, t.target, t.avoid, t.language) for t in read(tmp_path, "a.tbx", text)] == [
        ("cart", "panier", "", "fr"),
        ("cart", "caddie", "", "fr"),
        ("cart", "panier", "chariot", "fr"),
    ]
    assert {term.target for term in read(tmp_path, "a.tbx", text, "fr")} == {"cart"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "cart,panier\nfile,fichier\n", "does not say which column is which"),
        ("a.csv", "source,target\ncart,\n", "has no term with a translation"),
        ("a.tbx", "<html/>", "is not TBX"),
    ],
)
def test_a_file_that_is_no_glossary_is_refused_with_the_cause(tmp_path, name, text, message):
    with pytest.raises(cfl.CflError, match=message):
        read(tmp_path, name, text)
