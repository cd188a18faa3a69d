"""The real corrections that the screen must let through, although they look like junk."""

import pytest

from cfl.feedback.base import ImplausibleFeedback
from cfl.feedback.correction_screen import FOREIGN, SPAM, CorrectionScreen

ROWS = [
    (f"{verb} the {noun} {place}", f"{verbe} {nom} {lieu}")
    for verb, verbe in [("Open", "Ouvrir"), ("Close", "Fermer"), ("Delete", "Supprimer")]
    for noun, nom in [("file", "le fichier"), ("window", "la fenêtre"), ("cell", "la cellule")]
    for place, lieu in [("above", "au-dessus"), ("on the left", "à gauche"), ("now", "maintenant")]
]
UNLIKE = [("Undo", "Annuler"), ("Help", "Aide"), ("Print", "Imprimer"), ("Go back", "Retour")]


def cause_of(source, shown, correction, sample=ROWS, repeats=0):
    """Return why a correction is left out, in a log that has it for `repeats` other sources."""
    screen = CorrectionScreen(sample, [(texts, correction) for texts in UNLIKE[:repeats]])
    try:
        screen.check(source, shown, correction)
    except ImplausibleFeedback as cause:
        return str(cause)
    return None


@pytest.mark.parametrize(
    ("source", "shown", "correction"),
    [
        ("Git", "Crétin", "Git"),
        ("OK", "OK", "Fermer ici"),
        ("See www.a.example now", "Voir maintenant", "Voir www.a.example maintenant"),
        ("Open the window on the left", "Ouvrir", "Ouvrir la fenêtre à gauche"),
        (
            "Run Visual Studio Code Server",
            "Run Visual Studio Code Serve",
            "Run Visual Studio Code Serve.",
        ),
    ],
    ids=["a name", "a short output", "the source's link", "an omission", "a near copy"],
)
def test_an_unusual_but_real_correction_passes(source, shown, correction):
    assert cause_of(source, shown, correction) is None


def test_the_source_is_a_correction_only_where_outputs_are_in_its_language():
    row = (
        "Ouvrir le fichier au-dessus",
        "Ouvrir ce fichier-ci au-dessus",
        "Ouvrir le fichier au-dessus.",
    )
    assert cause_of(*row) == FOREIGN
    assert cause_of(*row, sample=[(output.lower(), output) for _, output in ROWS]) is None


@pytest.mark.parametrize(
    ("shown", "correction", "cause"),
    [
        ("Clore", "Fermer", None),
        ("Clore", "Achetez", SPAM),
        ("Fermez la fenêtre à gauche", "Fermer la fenêtre à gauche", None),
    ],
    ids=["a stock answer", "a foreign word", "a small edit"],
)
def test_a_repeated_correction_is_spam_only_if_it_is_a_strange_rewrite(shown, correction, cause):
    assert cause_of("Close", shown, correction, repeats=4) == cause
