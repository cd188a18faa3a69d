"""`cfl serve` over HTTP."""

import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pandas as pd
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from prometheus_client.parser import text_string_to_metric_families
from schemathesis.specs.openapi import checks
from starlette.testclient import TestClient
from support.served import rows_of

import cfl
from cfl.logging import update
from cfl.serving import gate
from cfl.serving.bodies import Mark
from cfl.serving.routes import make_app

ASK = {"source": "a", "candidates": ["un", {"text": "deux", "score": -1}], "language": "fr"}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def server(run):
    with cfl.Server(cfl.ServeSettings(out="live")) as opened:
        yield opened


def client_of(server, token=None):
    return TestClient(make_app(server, token), "http://localhost")


def test_a_request_is_answered_rated_and_counted(server, logs):
    client = client_of(server)
    response = cfl.Response(**client.post("/respond", json=ASK).json())
    rating = {"id": response.id, "reward": True}
    assert [client.post("/feedback", json=rating).json()["changed"] for _ in "12"] == [True, False]
    assert client.post("/feedback", json=rating | {"reward": 0}).status_code == 409
    assert client.post("/feedback", json=rating | {"id": "other"}).status_code == 404
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["cfl_requests_total", "/feedback", "200"] == 2
    assert samples["cfl_responses_total", response.model_version] == 1
    assert samples[("cfl_journal_entries",)] == 3
    swapped = client.put("/policy", json={"policy": str(logs["stochastic"])}).json()
    assert swapped == client.get("/health").json()
    assert (swapped["status"], swapped["model_version"][:11]) == ("ok", "stochastic-")
    row = pd.read_parquet("live").iloc[0]
    assert (row.id, row.y, row.reward, row.language) == (response.id, response.y, 1, "fr")
    assert "openapi.json" in client.get("/docs").text


@pytest.mark.parametrize(
    ("route", "sent", "status", "cause"),
    [
        ("/respond", {"json": ASK | {"source": "a" * 10_001}}, 422, "10000 characters"),
        ("/respond", {"json": ASK | {"candidates": ["a"] * 257}}, 422, "256 items"),
        ("/respond", {"json": ASK | {"user": {"name": 1}}}, 422, "user"),
        ("/respond", {"json": ASK | {"id": "mine"}}, 422, "another name"),
        ("/respond", {"json": {"source": "a" * (1 << 20)}}, 413, "1,048,576"),
        ("/respond", {"content": [b" " * (1 << 19)] * 3, "headers": JSON}, 413, "1,048,576"),
        ("/respond", {"content": '{"source": "\\ud800"}', "headers": JSON}, 422, "source"),
        ("/feedback", {"content": '{"id": "a", "reward": NaN}', "headers": JSON}, 422, "finite"),
        ("/feedback", {"json": {"id": "a", "rating": 1}}, 422, "rating"),
        ("/feedback", {"json": {"id": "a", "reward": "good"}}, 422, "reward: Input"),
        ("/feedback", {"json": {"id": "a", "spans": [{"start": 0}]}}, 422, "spans.0.end: Field"),
        (
            "/respond",
            {"json": ASK | {"candidates": [{"text": "a", "sistem": "b"}]}},
            422,
            "0.sistem",
        ),
        ("/respond", {"json": ASK | {"candidates": ["a" * 10_001]}}, 422, "0: String should have"),
        ("/respond", {"json": ASK | {"__filename": "app.js"}}, 422, "another name"),
        ("/respond", {"data": {"source": "a"}}, 415, "Content-Type"),
        ("/respond", {"json": ASK, "headers": {"Host": "site.example"}}, 403, "CFL_TOKEN"),
        ("/flush", {"headers": {"Origin": "https://site.example"}}, 403, "CFL_TOKEN"),
        ("/policy", {"json": {"policy": "owner/model"}}, 422, "no such folder"),
    ],
)
def test_a_bad_request_gets_its_status_and_its_cause(server, route, sent, status, cause):
    answer = client_of(server).request("PUT" if route == "/policy" else "POST", route, **sent)
    assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), answer.text
    assert server.log.journal.count_waiting() == 0


def test_large_bodies_are_refused_while_others_wait_and_small_ones_are_not(server, monkeypatch):
    client, large = client_of(server), ASK | {"candidates": ["a" * 10_000] * 10}
    monkeypatch.setattr(gate, "BYTES_IN_MEMORY", 150_000)
    assert [client.post("/respond", json=large).status_code for _ in "12"] == [200, 200]
    monkeypatch.setattr(gate, "BYTES_IN_MEMORY", 0)
    answers = [client.post("/respond", json=body) for body in (large, ASK)]
    assert [(one.status_code, one.headers.get("Retry-After")) for one in answers] == [
        (503, "1"),
        (200, None),
    ]


def largest_requests():
    """Each kind, at its limits or at that of the body."""
    wide, names = "😀" * 10_000, [f"{k:02}" * 10 for k in range(64)]
    features = dict.fromkeys(names, -1e15)
    return [
        {"source": "\0" * 10_000, "candidates": [f"{k:03}" + "a" * 9_997 for k in range(98)]},
        {"source": wide, "candidates": [wide[k:] for k in range(25)]},
        {"source": "a", "candidates": [{"text": "a" * 1200, "features": features}] * 256},
        {"source": "a", "candidates": ["a"]} | {f"{k:064}": wide[:1000] for k in range(32)},
    ]


def test_the_largest_requests_reach_the_log_and_can_be_read_back(serve, journal):
    client = client_of(server := serve(journal=journal))
    spans = [{"start": 0, "end": 1, "severity": 1e15}] * 1000
    feedback = {"correction": "😀" * 10_000, "spans": spans, "rater": "😀" * 200}
    for request in largest_requests():
        id = client.post("/respond", json=request).json()["id"]
        assert client.post("/feedback", json={"id": id, **feedback}).status_code == 200
    server.close()
    for (_, row), request in zip(
        pd.read_parquet("live").iterrows(), largest_requests(), strict=True
    ):
        texts = [one if isinstance(one, str) else one["text"] for one in request.pop("candidates")]
        assert (row.x, [one["text"] for one in row.candidates]) == (request.pop("source"), texts)
        assert (row.cfl_correction, list(row.cfl_spans)) == (feedback["correction"], spans)
        assert row[list(request)].to_dict() == request


@pytest.mark.parametrize(
    ("given", "column", "stored"),
    [
        ({"reward": True}, "reward", 1),
        ({"reward": False}, "reward", 0),
        ({"reward": 0}, "reward", 1),
        ({"correction": '{"role": "Fonction"}'}, "cfl_correction", '{"role": "Fonction"}'),
        (
            {"spans": [{"start": None, "end": None}]},
            "cfl_spans",
            [dict.fromkeys(["start", "end", "severity"])],
        ),
    ],
)
def test_feedback_is_stored_as_it_is_documented(serve, given, column, stored):
    client = client_of(serve(reward_range=(25, 0)))
    id = client.post("/respond", json=ASK).json()["id"]
    assert client.post("/feedback", json={"id": id, **given}).status_code == 200
    assert rows_of()[id][column] == stored


def test_a_refusal_of_feedback_names_only_what_a_server_has(server):
    client = client_of(server)
    id = client.post("/respond", json=ASK | {"candidates": ["😀"]}).json()["id"]
    wrong = [{"reward": 6}, {"spans": [{"start": 0, "end": 2}]}, {"id": "\0", "reward": 1}]
    assert [client.post("/feedback", json={"id": id} | one).json()["detail"] for one in wrong] == [
        "The feedback is refused: the reward 6 is outside 0 to 1, the --reward-range of this log.",
        "The feedback is refused: the span from 0 to 2 is outside the output, which has 1 code "
        'points. If it counts as a browser does, add "offsets": "utf-16".',
        "No response of the last 30 days has this id. For older ones, use cfl import.",
    ]


def test_a_swap_takes_a_version_or_null(server, logs):
    client, (first,) = client_of(server), server.versions
    second = client.put("/policy", json={"policy": str(logs["stochastic"])}).json()["model_version"]
    for body, versions in [
        ({"policy": None}, [first]),
        ({"policy": second, "baseline": "candidates"}, [second, first]),
    ]:
        assert (client.put("/policy", json=body).status_code, server.versions) == (200, versions)


def test_health_says_behind_from_a_failed_flush_until_one_succeeds(server, monkeypatch):
    client = client_of(server)
    client.post("/respond", json=ASK)
    with monkeypatch.context() as patch:
        patch.setattr(update, "write_shard", lambda *_: 1 / 0)
        assert client.post("/flush").status_code == 503
        assert client.get("/health").json()["status"] == "behind"
    assert client.post("/flush").json()["status"] == "ok"


def test_with_a_token_only_health_and_the_api_page_are_open(server):
    client = client_of(server, "secret")
    tries = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "bearer secret"}]
    assert [client.post("/respond", json=ASK, headers=h).status_code for h in tries] == [
        401,
        401,
        200,
    ]
    paths = ["/metrics", "/health", "/openapi.json"]
    assert [client.get(path).status_code for path in paths] == [401, 200, 200]


def test_an_open_address_needs_a_token_and_a_taken_port_is_named(run, monkeypatch):
    monkeypatch.delenv("CFL_TOKEN", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run("serve", port=taken.getsockname()[1], out="live", fails="another --host or --port")
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it was bound"))
    run("serve", host="0.0.0.0", out="live", fails="CFL_TOKEN")
    assert os.listdir() == []  # noqa: PTH208


@pytest.mark.parametrize(
    ("path", "method"),
    [
        ("/respond", "POST"),
        ("/feedback", "POST"),
        ("/policy", "PUT"),
        ("/v1/chat/completions", "POST"),
    ],
)
def test_generated_requests_get_the_documented_answers(serve, engines, path, method):
    server = serve(policy="engines.toml" if "chat" in path else None)
    app = make_app(server, "secret")
    operation = schemathesis.openapi.from_asgi("/openapi.json", app)[path][method]
    conformance = [checks.status_code_conformance, checks.response_schema_conformance]

    @settings(
        max_examples=15,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy())
    def check(case):
        answer = case.call(headers={"Authorization": "Bearer secret"})
        case.validate_response(
            answer, checks=[schemathesis.checks.not_a_server_error, *conformance]
        )

    check()


@pytest.mark.slow
def test_what_was_acknowledged_survives_a_kill_and_a_swap_drops_nothing(run, logs):
    rated, statuses = [], set()

    def visit(address, enough):
        with httpx.Client(base_url=address, timeout=60) as client, suppress(httpx.TransportError):
            while True:
                statuses.add((answer := client.post("/respond", json=ASK)).status_code)
                id = answer.json()["id"]
                statuses.add(client.post("/feedback", json={"id": id, "reward": 1}).status_code)
                rated.append(id)
                if len(rated) % 40 == 0:
                    enough.release()

    for stop, code in [(signal.SIGKILL, -9), (signal.SIGTERM, 0)]:
        words = [sys.executable, "-m", "cfl", "serve", "--port", "0", "--out", "live"]
        with (
            subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process,
            ThreadPoolExecutor(4) as users,
        ):
            try:
                address, enough = process.stderr.readline().split()[-1], threading.Semaphore(0)
                for _ in range(4):
                    users.submit(visit, address, enough)
                assert enough.acquire(timeout=60)
                swap = {"policy": str(logs["stochastic" if code else "deterministic"])}
                assert httpx.put(f"{address}/policy", json=swap, timeout=60).status_code == 200
                assert enough.acquire(timeout=60)
            finally:
                process.send_signal(stop)
        assert process.returncode == code
    rows = pd.read_parquet("live").set_index("id")
    assert (statuses, rows.index.is_unique) == ({200}, True)
    assert rows.loc[rated, "reward"].eq(1).all()
    assert rows["cfl_model_version"].nunique() == 3


def test_an_offset_may_be_spelled_with_a_point():
    assert Mark.model_validate({"start": 1.0, "end": 2}).start == 1
    for wrong in (1.5, "1", True):
        with pytest.raises(ValueError, match="valid integer"):
            Mark.model_validate({"start": wrong, "end": 2})
