"""A program that was written against a release keeps working."""

import json
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path

import pytest
from surface import surface

import cfl

RELEASES = sorted(Path(__file__).with_name("releases").glob("*.json"))
# Each has its upgrade step in CHANGELOG.md.
CHANGED = {
    f"{command}Settings.tokenize = '13a'"
    for command in ("Bandit", "Compare", "Learn", "Log", "Train")
} | {"EvaluateSettings.sequential = False", "ServeSettings.explore = 0.1"}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_nothing_that_a_release_offered_is_gone(release):
    assert sorted(set(json.loads(release.read_text())) - set(surface()) - CHANGED) == []


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_field_that_a_release_lacked_has_a_default(release):
    known = set(json.loads(release.read_text()))
    classes = [name for name in cfl.__all__ if f"cfl.{name}" in known]
    required = {
        f"{name}.{item.name}"
        for name in classes
        if is_dataclass(getattr(cfl, name))
        for item in fields(getattr(cfl, name))
        if item.default is item.default_factory is MISSING
    }
    assert "LearnSettings.out" in required
    assert required <= known
