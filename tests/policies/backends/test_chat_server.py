"""A chat server as the policy."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.chat_server import ChatServer
from support.files import files_of
from support.tiny_models import tiny_policy
from support.toy import write_lines

import cfl
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.offline.learning_policy import first_rows
from cfl.learners.recipes import TrainingOptions
from cfl.policies.backends.server import client
from cfl.policies.backends.server.addresses import is_loopback
from cfl.policies.policy import Policy

KEY = "sk-secret-key"


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("CFL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    yield (started := ChatServer())
    started.stop()


@pytest.fixture
def log(run, server):
    def invoke(*words, lines=("s1 s2 s3", "", "s4 s5 s6"), **options):
        usual = {"policy": server.address, "model": "toy", "out": "log", "candidates": 4}
        return run("log", *words, source=write_lines(Path("x"), lines), **usual | options)

    return invoke


def complaint(status, text, **headers):
    return status, {"error": {"message": text}}, headers


@pytest.mark.slow
def test_a_server_is_logged_learned_from_judged_and_used(run, server, toy):
    train, test = (
        {k: files[k] for k in ("source", "reference")} for files in (toy.train, toy.test)
    )
    options = {"policy": server.address, "model": "toy", "candidates": 8, "mode": "stochastic"}
    said = run("log", **options, **train, out="log")
    assert len(server.requests) == len(set(train["source"].read_text().splitlines()))
    rows = pd.read_parquet("log")
    inputs, outputs = list(map(cfl.Input, rows["x"])), list(map(cfl.Output, rows["y"]))
    np.testing.assert_allclose(
        cfl.load_policy("log").log_prob(inputs, outputs), rows["log_propensity"]
    )
    assert json.loads(run("learn", "log", "--json", out="model").stdout)["improved"]
    run("log", policy="log", **test, mode="stochastic", out="new")
    judged = run("evaluate", "new", "--json", policy="model", baseline=server.address, model="toy")
    assert json.loads(judged.stdout)["difference"]["value"] > 0
    compared = run(
        "compare", "--json", "--policy", server.address, policy="model", model="toy", **test
    )
    assert json.loads(compared.stdout)["systems"][1]["bleu"]["gain"] > 20
    assert len(run("translate", policy="model", source=test["source"]).stdout.splitlines()) == 150
    assert len(server.requests) == len({json.dumps(one) for one in server.requests}) <= 750
    run("learn", "log", family="neural", out="network", fails="a server gives only text")
    assert server.keys == {f"Bearer {KEY}"}
    assert not any(KEY.encode() in data for data in files_of(".").values())
    assert KEY not in said.output


def test_a_network_learns_on_the_servers_lists_and_its_reranker_on_its_own(log, tiny_models):
    log(mode="stochastic", lines=["s1 s2 s3"], reference=write_lines(Path("r"), ["good1"]))
    network = tiny_policy(tiny_models["llama"], max_length=4, candidates=2)
    logged = [c["text"] for c in pd.read_parquet("log")["candidates"][0]]
    own = [c.text for c in network.candidates([cfl.Input("s1 s2 s3")])[0]]
    assert len(logged) > 1
    for family, expected in (("neural", logged), (None, own)):
        (item,) = first_rows(
            Policy(network), RatedLogs(["log"]), TrainingOptions(family=family)
        ).inputs
        assert [c.text for c in item.candidates] == expected


def test_the_prompt_is_sent_and_remembered_and_its_fields_are_kept(run, log, server):
    prompt = {
        "template": "Into {language}: {source}",
        "system_prompt": "Be {brief}.",
        "prefix": "{P} ",
    }
    log(**prompt, field="language=German", chat_argument="enable_thinking=false", temperature=0.5)
    assert pd.read_parquet("log")["language"].tolist() == ["German"] * 3
    source = write_lines(Path("new"), ["s7 {x}"])
    run("translate", policy="log", source=source, fails="--field language=VALUE")
    run("translate", policy="log", source=source, field="language=French")
    sent = server.requests[-1]
    assert [m["content"] for m in sent["messages"]] == ["Be {brief}.", "{P} Into French: s7 {x}"]
    assert (sent["chat_template_kwargs"], sent["temperature"]) == ({"enable_thinking": False}, 0.5)


@pytest.mark.parametrize(
    "template", ["{language}", "{source} {", "{source!r}", "{source.__class__}"]
)
def test_a_bad_template_is_refused(log, template):
    log(template=template, fails="{source}")


def test_requests_run_at_once_up_to_the_limit(log, server):
    server.seconds = 0.05
    log(lines=[f"s{n}" for n in range(24)], concurrency=3)
    assert server.most_running == 3


def test_a_server_that_ignores_n_is_asked_for_the_rest(log, server):
    server.edit = lambda _, choices: choices[:1]
    log(lines=["s1 s2 s3 s4 s5 s6 s7"])
    assert [one.get("n") for one in server.requests] == [4, 3, 2, None]
    assert len(pd.read_parquet("log")["candidates"][0]) > 1


def test_options_that_a_server_refuses_are_dropped(log, server):
    def fault(request):
        if "logprobs" in request or "max_tokens" in request:
            return complaint(400, "No logprobs. Use max_completion_tokens.")
        return complaint(400, "Only one choice is allowed") if request.get("n", 1) > 1 else None

    server.fault = fault
    log(lines=["s1 s2"], candidates=9)
    (listed,) = pd.read_parquet("log")["candidates"]
    assert sum(np.exp(one["score"]) for one in listed) == pytest.approx(1)
    assert server.requests[-1]["max_completion_tokens"] == 256


def test_a_busy_server_is_given_the_time_that_it_asks_for(log, server):
    times = []

    def fault(_):
        times.append(time.monotonic())
        return complaint(429, "Slow down", **{"Retry-After": 1}) if len(times) == 1 else None

    server.fault = fault
    log(lines=["s1"])
    assert times[1] - times[0] >= 1


def test_cut_empty_and_refused_answers_are_left_out_or_counted(log, server):
    def edit(request, choices):
        word = request["messages"][-1]["content"].split()[0]
        for choice in choices[: 3 if word == "some" else 4]:
            choice["finish_reason"] = "length" if word in ("some", "cut") else "stop"
            text = {"some": "part", "cut": "part", "empty": " "}.get(word)
            choice["message"] |= {"content": text, "refusal": "No." if word == "refused" else None}
        return choices

    server.edit = edit
    server.fault = lambda r: complaint(400, "context length exceeded") if "long" in str(r) else None
    said = log(lines=["some s1", "cut s1", "empty s1", "refused s1", "long s1"]).stderr
    assert pd.read_parquet("log")["y"].str[:3].tolist() in [
        [y, "par", "", "", ""] for y in ("goo", "bad")
    ]
    assert "'empty s1': the server said nothing" in said
    assert "'refused s1': the server refused it" in said
    assert "'long s1': it is too long" in said
    assert "1 outputs were cut" in said
    server.edit, server.fault, server.requests = lambda _, choices: choices, lambda _: None, []
    log(lines=["some s1", "cut s1", "empty s1", "refused s1", "long s1"], out="again")
    assert sorted(one["n"] for one in server.requests) == [3, 4, 4, 4, 4]
    assert all(y.endswith("1") for y in pd.read_parquet("again")["y"])


def test_a_fault_inside_a_200_is_tried_again_and_a_spent_quota_is_not(log, server, monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT_SECONDS", 0.001)
    broken = {"finish_reason": "error", "message": {"role": "assistant", "content": "goo"}}
    bodies = [{"error": {"code": 429}}, {"choices": [broken]}, {"choices": []}]
    server.fault = lambda _: (200, bodies.pop(), {}) if bodies else None
    log(lines=["s1"])
    assert (len(server.requests), pd.read_parquet("log")["y"][0][-1]) == (4, "1")
    server.fault = lambda _: (429, {"error": {"type": "insufficient_quota"}}, {})
    log(lines=["s2"], out="other", fails="quota is spent")
    assert len(server.requests) == 5


@pytest.mark.parametrize("count", [2, 200])
def test_a_job_in_which_the_model_only_thinks_ends_early(log, server, count):
    thinking = {"finish_reason": "length", "message": {"content": None, "reasoning": "Hm"}}
    server.edit, server.seconds = lambda _, choices: [thinking] * len(choices), 0.02
    log(lines=[f"s{n}" for n in range(count)], concurrency=2, fails="--max-length. Raise it")
    assert len(server.requests) < 200


def test_a_job_says_how_many_calls_it_needs_and_stops_at_the_limit(log, server):
    options = {"lines": [f"s{n}" for n in range(30)] * 2, "shard_rows": 8}
    said = log(**options, max_calls=12, fails="Stopped at --max-calls 12").stderr
    assert "needs 30 calls" in said
    assert "or 120 if" in said
    assert len(server.requests) == 12
    log(**options, max_calls=18)
    assert (len(server.requests), len(pd.read_parquet("log"))) == (30, 60)


def test_a_model_that_learned_nothing_asks_for_one_sample(run, server):
    sources = [f"s{n} s{n + 1} s{n + 2}" for n in range(60)]
    rows = pd.DataFrame({"x": sources, "y": "good1", "r": np.random.default_rng(0).random(60)})
    cfl.import_log(cfl.ImportSettings(files=rows, x="x", y="y", reward="r", out="log"))
    said = run("learn", "log", policy=server.address, model="toy", out="model")
    assert said.stderr.count("needs 60 calls") == 1
    assert "the saved model is the starting policy" in said.stderr
    run("translate", policy="model", source=write_lines(Path("new"), ["s99"]))
    assert (len(server.requests), server.requests[-1].get("n", 1)) == (61, 1)


def test_a_conversation_is_sent_as_turns_with_further_fields(run, log, server):
    fields = ["--request-field", "reasoning_effort=low", "--request-field", "logprobs=null"]
    log(*fields, template="Say {source}")
    talk = [("system", "Be brief."), ("user", "s1"), ("assistant", "bad1"), ("user", "s2")]
    cfl.load_policy("log").best([cfl.conversation(talk)])
    sent = server.requests[-1]
    assert [tuple(turn.values()) for turn in sent["messages"]] == [*talk[:3], ("user", "Say s2")]
    assert (sent["reasoning_effort"], "logprobs" in sent) == ("low", False)
    log(request_field="stream=true", fails="cannot set stream")


def test_a_served_request_that_is_refused_fails_alone(serve, server):
    server.fault = lambda r: (
        complaint(400, "content_filter") if "s7" in str(r["messages"]) else None
    )
    served = serve(policy=server.address, model="toy")
    with pytest.raises(cfl.CflError, match="the server refused it"):
        served.respond("s7")
    assert served.respond("s1").y.endswith("1")


def test_no_answer_is_asked_for_twice_after_a_failure(log, server, monkeypatch):
    monkeypatch.setattr(client, "RETRIES", 0)
    lines, server.edit = [f"s{n}" for n in range(10)], lambda _, choices: choices[:2]
    server.fault = lambda _: complaint(500, f"Down, {KEY}") if len(server.requests) == 8 else None
    assert KEY not in log(lines=lines, fails="the answers so far are kept").output
    log(lines=lines)
    assert len(server.requests) == 21


def test_a_folder_cannot_send_the_text_elsewhere(run, log, server, monkeypatch):
    log()
    monkeypatch.setattr(client.Client, "__init__", lambda _, to, *__: pytest.fail(f"went to {to}"))
    header = Path(shutil.copytree("log", "theirs"), "_policy/decoder/policy.json")
    elsewhere = "https://elsewhere.example/v1"
    header.write_text(header.read_text().replace(server.address, elsewhere))
    options = {"policy": "theirs", "source": write_lines(Path("new"), ["s9"])}
    run("translate", **options, fails=f"add --server {elsewhere}")
    with pytest.raises(pytest.fail.Exception, match=elsewhere):
        run("translate", **options, server=elsewhere)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{elsewhere}/")
    with pytest.raises(pytest.fail.Exception, match=elsewhere):
        run("translate", **options)


def test_a_redirect_is_not_followed(log, server):
    other = ChatServer()
    server.fault = lambda _: complaint(307, "Moved", Location=f"{other.address}/chat/completions")
    log(fails="Check --model")
    other.stop()
    assert other.requests == []


def test_only_this_machine_is_loopback():
    hosts = ["127.0.0.1:80", "[::1]", "LOCALHOST", "127.0.0.1.x.example", "127.0.0.1@x.example"]
    assert [is_loopback(f"http://{host}/v1") for host in hosts] == [True] * 3 + [False] * 2


def test_a_wrong_address_or_answer_is_explained(run, log, server):
    assert "hidden" not in log(policy="http://me:hidden@127.0.0.1/v1", fails="no password").output
    run("translate", policy=server.address, source="x", fails="--model NAME")
    server.fault = lambda _: (200, {"status": "fine"}, {})
    log(fails="did not answer as a chat server does")
    server.fault = lambda _: complaint(401, f"Wrong key {KEY[:6]}")
    assert KEY[:6] not in log(fails="Check OPENAI_API_KEY").output
