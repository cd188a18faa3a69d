"""A network that learns to rank lists must still be able to write."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from support.tiny_models import DECODING, QUICKLY, chance_of_reference, tiny_policy
from support.toy import write_lines

import cfl
from cfl.learners.diagnostics import watch_for_running_on
from cfl.learners.offline import learner

TEXTS = ("b c", "a a", "c b", "a c")


@pytest.fixture
def learned(run, tiny_models, letters, tmp_path):
    sources = len(letters["source"].read_text().splitlines())
    lines = [f"{n} ||| {t} ||| ||| {-k}" for n in range(sources) for k, t in enumerate(TEXTS)]
    nbest = write_lines(tmp_path / "lists", lines)
    run("log", **letters, nbest=nbest, mode="stochastic", metric="ggleu", out="log")
    options = {"policy": tiny_models["t5"], "family": "neural"} | DECODING | QUICKLY

    def learned(out="model", refit="--no-refit"):
        return json.loads(run("learn", "log", "--json", refit, **options, out=out).stdout)

    return learned


def test_a_network_learns_to_write_the_best_of_anothers_lists(learned):
    learned()
    # Learning only to rank them reaches 0.57.
    assert chance_of_reference("model") > 0.65


def test_a_network_that_runs_on_is_not_saved(learned, tiny_models, monkeypatch):
    monkeypatch.setattr(learner, "watch_for_running_on", lambda *_: lambda: True)
    assert "runs on to the length limit" in learned()["why_unchanged"]
    asked = [cfl.Input("b c a")], [cfl.Output("a a")]
    saved, start = cfl.load_policy("model", "cpu"), tiny_policy(tiny_models["t5"], **DECODING)
    assert saved.log_prob(*asked).item() == pytest.approx(start.log_prob(*asked).item(), abs=1e-5)


def test_a_refit_that_runs_on_gives_way_to_the_weights_that_were_checked(learned, monkeypatch):
    def chance(model):
        asked = [cfl.Input("b c a")], [cfl.Output("a a")]
        return cfl.load_policy(model, "cpu").log_prob(*asked).item()

    learned("checked"), learned("refitted", "--refit")
    # Each fit is looked at twice: when it is chosen, and after its refit.
    monkeypatch.setattr(learner, "watch_for_running_on", lambda *_: iter([False, True]).__next__)
    assert learned("guarded", "--refit")["improved"]
    assert chance("guarded") == pytest.approx(chance("checked"), abs=1e-5)
    assert chance("guarded") != pytest.approx(chance("refitted"), abs=1e-5)


@pytest.mark.parametrize(
    ("tokens", "reward_a_token", "expected"), [(8, -1, True), (7, -1, False), (8, 1, False)]
)
def test_running_on_is_reaching_the_limit_for_a_lower_rating(tokens, reward_a_token, expected):
    written = [cfl.Candidate("aa", token_ids=[1, 1])]
    policy = SimpleNamespace(
        chooses_from_lists=False,
        decoder=SimpleNamespace(length_limit=8),
        candidates=lambda _: [written],
    )

    def model(_, texts):
        return reward_a_token * np.array(list(map(len, texts)))

    runs_on = watch_for_running_on(policy, [cfl.Input("x")], model)
    written[0] = cfl.Candidate("a" * tokens, token_ids=[1] * tokens)
    assert runs_on() == expected
