"""A slow model or upstream holds up only its own requests, and never a stop."""

import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from starlette.testclient import TestClient
from support.chat_server import ChatServer
from support.served import LISTED, rows_of, wait_until

import cfl
from cfl.policies.backends.server import addresses
from cfl.records import Input
from cfl.serving.routes import make_app


@pytest.fixture
def upstream(monkeypatch, tmp_path):
    """It does not answer the source s0 until `release` is set."""
    monkeypatch.setenv("CFL_CACHE", str(tmp_path / "cache"))
    server = ChatServer()
    server.release = threading.Event()

    def edit(request, choices):
        if request["messages"][-1]["content"] == "s0":
            server.release.wait(120)
        return choices

    server.edit = edit
    yield server
    server.release.set()
    server.stop()


class SlowDecoder:
    def __init__(self):
        self.threads, self.release = [], threading.Event()

    def candidates(self, inputs):
        self.threads.append(threading.current_thread())
        assert self.release.wait(60)
        return [LISTED] * len(inputs)


def test_a_slow_model_holds_up_neither_lists_nor_feedback_nor_a_swap(serve):
    decoder = SlowDecoder()
    server = serve(policy=decoder, timeout=0.01)
    slow = server.submit(Input("slow"))
    wait_until(lambda: server.status == "stalled")
    server.feedback(server.respond("listed", LISTED).id, 1.0)
    server.swap(None)
    assert (server.status, slow.done()) == ("ok", False)
    decoder.release.set()
    assert slow.result(60).model_version.startswith("SlowDecoder")


def test_a_full_queue_is_refused_at_once(serve):
    decoder = SlowDecoder()
    server = serve(policy=decoder, out=None)
    answers = [server.submit(Input("first"))]
    wait_until(lambda: decoder.threads)
    answers += [server.submit(Input("waiting")) for _ in range(256)]
    client = TestClient(make_app(server, None), "http://localhost")
    refusal = client.post("/respond", json={"source": "one too many"})
    decoder.release.set()
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
    assert all(answer.result(60).y for answer in answers)


def test_long_sources_are_decoded_few_at_a_time(serve):
    decoder = SlowDecoder()
    server = serve(policy=decoder)
    answers = [server.submit(Input("a" * 10_000)) for _ in range(3)]
    decoder.release.set()
    assert len([answer.result(60) for answer in answers]) == len(decoder.threads)


def test_a_users_decoder_runs_in_the_callers_thread(serve):
    (decoder := SlowDecoder()).release.set()
    serve(policy=decoder).respond("a")
    assert decoder.threads == [threading.current_thread()]


def test_a_stalled_upstream_holds_up_only_that_request(serve, upstream):
    server = serve(policy=upstream.address, model="toy", timeout=60.0)
    stalled = server.submit(Input("s0"))
    wait_until(lambda: upstream.requests)
    assert (server.respond("s1").y[-1], stalled.done()) == ("1", False)
    upstream.release.set()
    assert stalled.result(60).y[-1] == "0"


def test_a_copy_may_call_the_chat_server_that_was_typed_at_the_start(serve, upstream, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setattr(addresses, "is_loopback", lambda _: False)
    server = serve(policy=upstream.address, model="toy")
    server.swap(server.versions[0])
    assert server.respond("s1").y[-1] == "1"
    server.close()
    with pytest.raises(cfl.CflError, match="If you trust it"):
        serve().respond("s2")


def test_a_request_that_times_out_gets_503_and_is_never_logged(serve, upstream):
    server = serve(policy=upstream.address, model="toy", timeout=0.3)
    client = TestClient(make_app(server, None), "http://localhost")
    answer = client.post("/respond", json={"source": "s0"})
    assert (answer.status_code, "--timeout of 0.3 s" in answer.text) == (503, True)
    wait_until(lambda: client.get("/health").json()["status"] == "stalled")
    with pytest.raises(cfl.CflError, match="no answer within"):
        server.respond("s0")
    upstream.release.set()
    wait_until(lambda: not server.is_busy)
    assert rows_of() == {}


@pytest.mark.slow
def test_a_stop_waits_for_neither_an_upstream_nor_a_client(run, upstream):
    options = ["--policy", upstream.address, "--model=toy", "--timeout=100", "--out=live"]
    words = [sys.executable, "-m", "cfl", "serve", "--port=0", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, **pipes) as process, ThreadPoolExecutor(1) as user:
        try:
            address = process.stderr.readline().split()[-1]
            httpx.post(f"{address}/respond", json={"source": "s1"}, timeout=60)
            half = socket.create_connection(("127.0.0.1", httpx.URL(address).port))
            half.sendall(b"POST /respond HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n")
            half.sendall(b"Content-Type: application/json\r\n\r\n{")
            asked = user.submit(httpx.post, f"{address}/respond", json={"source": "s0"}, timeout=60)
            wait_until(lambda: len(upstream.requests) == 2)
            process.send_signal(signal.SIGTERM)
            said, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in errors, "holds 1 rows" in said) == (0, False, True)
    assert (asked.result().status_code, b" 503 " in half.recv(100)) == (503, True)
    half.close()
