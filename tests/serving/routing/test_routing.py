"""How a server shares its traffic among the engines of a file."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support.engines import visit
from support.served import DAY, rows_of, skip_ahead, wait_until

import cfl


@pytest.fixture
def start(engines, serve):
    return lambda **options: serve(**{"policy": "engines.toml"} | options)


def large_is_better(engine, _):
    return 0.85 if engine == "large" else 0.35


def evaluated(**options):
    return cfl.evaluate(cfl.EvaluateSettings(logs="live", **options))


def test_without_ratings_the_incumbent_keeps_most_and_each_request_is_one_call(start, engines):
    server = start()
    responses = [server.respond("a") for _ in range(300)]
    assert engines.called == [response.system for response in responses]
    chances = {response.system: response.propensity for response in responses}
    assert chances == pytest.approx({"small": 0.7375, "large": 0.2625})
    assert engines.called.count("small") == pytest.approx(0.7375 * 300, abs=25)


def test_traffic_moves_to_the_better_engine_and_the_log_proves_it(start, run):
    # When each rating starts to count varies. At this rate, the loser always has enough of them.
    server = start(explore=0.4)
    visit(server, 400, large_is_better)
    assert server.shares() == pytest.approx({"small": 0.2, "large": 0.8})
    assert (evaluated().target, evaluated().verdict) == ("large", "better")
    server.close()
    assert start(policy=None).shares() == server.shares()


def test_the_shares_move_with_no_flush(start):
    server = start()
    for _ in range(100):
        response = server.respond("a")
        server.feedback(response.id, response.system == "large")
    wait_until(lambda: server.shares()["large"] > 0.8)


def test_evaluate_names_the_best_and_the_cheapest_that_may_do(start, run):
    visit(start(explore=0.6), 400, large_is_better)
    result = evaluated()
    assert [(e.system, e.verdict, e.price) for e in result.systems] == [
        ("large", "better", pytest.approx(300e-6)),
        ("small", "worse", pytest.approx(30e-6)),
    ]
    assert (result.cheapest, result.incumbent) == ("large", "small")
    text = " ".join(run("evaluate", "live", margin=0.6).stdout.split())
    assert "over the incumbent, small" in text
    assert "small is the cheapest engine that is not shown to be worse than large by more" in text
    assert "It costs 0.03 per 1,000 requests, against 0.3." in text


def test_a_field_splits_the_traffic_only_if_the_ratings_bear_it_out(start, run):
    def fields(number):
        return {"language": ["de", "fr"][number % 2], "colour": ["red", "blue"][number // 2 % 2]}

    def rating(engine, fields):
        return 0.9 if (engine == "large") == (fields["language"] == "fr") else 0.2

    server = start()
    visit(server, 400, rating, fields)
    assert (
        server.shares({"language": "fr"})["large"]
        > 0.8
        > 0.2
        > server.shares({"language": "de"})["large"]
    )
    assert server.shares({"colour": "red"}) == server.shares({"colour": "blue"})

    # A learned router keeps its engines, and is served as they were.
    cfl.learn(cfl.LearnSettings(logs="live", out="model"))
    server.swap("model")
    french = [server.respond("a", context={"language": "fr"}) for _ in range(20)]
    assert Counter((r.y, r.propensity) for r in french).most_common(1)[0][0] == (
        "large says a",
        0.975,
    )


def test_a_user_stays_for_a_day_with_the_chance_of_their_draw(start, monkeypatch):
    def engines_of(server):
        responses = [server.respond("a", context={"user": f"u{k}"}) for k in range(30)]
        return [(response.system, round(response.propensity, 6)) for response in responses]

    server = start()
    first = engines_of(server)
    assert set(first) == {("small", 0.7375), ("large", 0.2625)}
    visit(server, 150, large_is_better)
    assert engines_of(server) == first
    server.close()
    restarted = start()
    assert engines_of(restarted) == first
    assert "or user belong together" in evaluated().assumed
    skip_ahead(monkeypatch, DAY + 1)
    assert [engine for engine, chance in engines_of(restarted) if chance > 0.8].count("large") > 20


def test_a_failure_counts_against_the_engine_that_was_drawn(start, engines):
    refusal = 400, {"error": {"message": "content_filter"}}, {}
    engines.fault = lambda r: refusal if r["model"] == "small" and is_odd(r) else None
    visit(start(explore=1), 300, lambda *_: 1)
    large, small = evaluated().systems
    assert (large.system, large.value.value, large.failures) == ("large", pytest.approx(1), 0)
    assert (small.value.value, small.failures) == pytest.approx((0.5, 0.5), abs=0.1)
    assert small.verdict == "worse"


def is_odd(request):
    return int(request["messages"][-1]["content"][-1]) % 2


def test_editing_the_file_adds_and_retires_engines(start, engines):
    server = start(explore=0.5)
    visit(server, 100, lambda *_: 0.2)
    engines.write(["small", "new"])
    wait_until(lambda: "new" in server.shares())
    assert {r.system for r in visit(server, 200, lambda *_: 0.8, seed=1)} == {"small", "new"}
    result = evaluated()
    assert {engine.verdict for engine in result.systems} == {"cannot tell"}
    assert "new ran from" in result.assumed


def test_a_wrong_file_changes_nothing(start, engines):
    server = start()
    server.respond("a")
    engines.write(more='system_prompt = "Another."')
    with pytest.raises(cfl.CflError, match="Give the changed engine a new name"):
        server.swap("engines.toml")
    Path("engines.toml").write_text("[engines.small")
    with pytest.warns(cfl.CflWarning, match="stay as they were"):
        wait_until(lambda: server._follow_file() or server._file._reported == b"[engines.small")
    assert server.respond("a").y.endswith("says a")


@pytest.mark.parametrize("users", [0, 3])
@pytest.mark.parametrize("budget", [100e-6, 33e-6])
def test_a_budget_caps_the_mean_price(start, engines, budget, users):
    engines.write(["large", "small"], top=f"budget = {budget}")
    visit(start(), 500, large_is_better, lambda k: {"user": k % users} if users else {})
    mean = np.mean([row["cfl_price"] for row in rows_of().values()])
    assert (0.3 if users else 0.8) * budget < mean < 1.05 * budget


def test_an_ab_test_of_two_servers_calls_one_and_can_still_judge_each(engines, serve, run):
    Path("x").write_text("a\n")
    for name in ("small", "large"):
        run("log", policy=engines.address, model=name, candidates=1, source="x", out=name)
    engines.requests.clear()
    # On half of the sources, the two agree.
    engines.text = lambda request: "same" if is_odd(request) else request["model"]
    responses = visit(serve(policy="large", baseline="small"), 100, lambda *_: 0.5)
    assert (len(engines.requests), {r.propensity for r in responses}) == (100, {0.5})
    on_its_own = sum(response.model_version.startswith("large") for response in responses)
    result = evaluated(policy="large", mode="deterministic")
    assert result.mean_weight == pytest.approx(2 * on_its_own / 100)
