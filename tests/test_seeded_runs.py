import json
from pathlib import Path

import pytest
from seeded_runs import results

RECORDED = Path(__file__).with_name("recorded") / "seeded_runs.json"


@pytest.mark.usefixtures("whole_forests")
def test_seeded_runs_give_what_was_recorded(tmp_path):
    expected, found = json.loads(RECORDED.read_text()), results(tmp_path)
    close = {
        name: value if isinstance(value, str) else pytest.approx(value, rel=2e-3, abs=1e-4)
        for name, value in expected.items()
    }
    assert {name: found.get(name) for name in expected} == close
