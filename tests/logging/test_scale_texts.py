"""How a gain's interval reads."""

import pytest

from cfl.logging.scale import Scale


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [(0.0001, 0.375, "+0.0004 to +1.5000"), (-0.001, 0.135, "-0.004 to +0.540")],
)
def test_no_end_is_rounded_to_zero(low, high, text):
    assert Scale("stars", 1, 5).ends(low, high) == text
