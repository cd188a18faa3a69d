import pytest
from support.shop import shop_rows

from cfl.feedback.base import ImplausibleFeedback
from cfl.feedback.correction_screen import CorrectionScreen

WISHES = [
    ("Wish list", "Liste de souhaits"),
    ("My wish list", "Ma liste de souhaits"),
    ("Wishlist", "Liste d'envies"),
]
OTHERS = [("Open", "Ouvrir"), ("Close all", "Tout fermer"), ("Help", "Aide")]
SAMPLE = list(shop_rows()[["x", "y"]].itertuples(index=False, name=None))


def check(uses, correction):
    screen = CorrectionScreen(SAMPLE + uses, [(texts, correction) for texts in uses])
    for texts in uses:
        screen.check(*texts, correction)
    return True


def test_a_term_for_like_strings_is_kept_and_one_text_for_unlike_ones_is_not():
    assert check(WISHES, "Mes favoris")
    with pytest.raises(ImplausibleFeedback, match="spam"):
        check(OTHERS, "Mes favoris")


@pytest.mark.parametrize("times", [1, 3])
def test_an_abbreviation_may_be_spelled_out(times):
    assert check([("FAQ", "FAQ")] * times, "Foire aux questions")
