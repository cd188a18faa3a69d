"""The one rule for accepting a model."""

import pytest

from cfl.learners.acceptance import RATED_WORSE, FitEvidence, why_to_keep


@pytest.mark.parametrize(
    ("has_signal", "gain", "verdict", "flaw", "why"),
    [
        (True, 0.1, "cannot tell", None, None),
        (True, None, "cannot tell", None, None),
        (False, 0.1, "better", None, None),
        (False, 0.1, "cannot tell", None, "depend on the output"),
        (True, 0.0, "cannot tell", None, "beat the start"),
        (True, 0.1, "worse", None, RATED_WORSE),
        (True, 0.1, "better", "It runs on", "It runs on"),
    ],
)
def test_the_rule_for_accepting_a_model(has_signal, gain, verdict, flaw, why):
    result = why_to_keep(FitEvidence(has_signal, 0.5, gain, "the start", verdict, flaw))
    assert result is None if why is None else why in result
