"""The official client against the routes under /v1."""

import threading
from contextlib import ExitStack

import openai
import pytest
from support.engines import client_for
from support.served import rows_of, wait_until

import cfl
from cfl.feedback.rated_logs import RatedLogs
from cfl.serving import gate

HELLO = [{"role": "user", "content": "Save all the files"}]
IMAGE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]


@pytest.fixture
def gateway(engines, serve):
    """Start a server, by default of `small` alone, and give it with a function that asks it."""
    with ExitStack() as stack:

        def start(names=("small",), more="", token=None, **options):
            engines.write(names, more=more)
            server = serve(**{"policy": "engines.toml"} | options)
            client = stack.enter_context(client_for(server, token))

            def ask(messages=HELLO, **parameters):
                return client.chat.completions.create(model="any", messages=messages, **parameters)

            ask.client = client
            return server, ask

        yield start


def texts_of(chunks):
    return [c.choices[0].delta.content for c in chunks if c.choices and c.choices[0].delta.content]


def test_an_answer_is_a_row_that_takes_feedback(gateway, engines):
    _, ask = gateway(more='system_prompt = "Into French."\ntemperature = 0')
    talk = [{"role": "system", "content": "Old."}, *HELLO, {"role": "assistant", "content": "Oui"}]
    answer = ask(
        [*talk, {"role": "user", "content": [{"type": "text", "text": "Again"}]}],
        **{"user": "ann", "metadata": {"product": "web"}, "temperature": 1.5, "top_p": 0.9},
    )
    assert answer.choices[0].message.content == "small says Again"
    assert (answer.model, answer.usage.total_tokens) == ("small", 15)
    (sent,) = engines.requests
    assert sent.pop("messages")[0] == {"role": "system", "content": "Into French."}
    assert sent == {"model": "small", "temperature": 0, "top_p": 0.9}
    ask.client.post("/feedback", body={"id": answer.id, "reward": 1}, cast_to=object)
    row = rows_of()[answer.id]
    assert [turn["text"] for turn in row["cfl_turns"]] == [
        "Old.",
        HELLO[0]["content"],
        "Oui",
        "Again",
    ]
    assert (row["reward"], row["user"], row["product"]) == (1, "ann", "web")
    assert (row["cfl_input_tokens"], row["cfl_output_tokens"]) == (10, 5)
    assert row["cfl_price"] == pytest.approx(30e-6)
    assert 0 < row["cfl_seconds"] < 60
    assert [model.id for model in ask.client.models.list()] == ["cfl"]


@pytest.mark.parametrize("as_file", [True, False], ids=["an engines file", "one server"])
def test_a_stream_is_passed_on_before_it_ends(gateway, engines, as_file, monkeypatch):
    monkeypatch.setattr(gate, "BODY_SECONDS", 0.2)
    has_arrived = threading.Event()

    def waiting(events):
        yield from events[:2]
        assert has_arrived.wait(30)
        # Longer than a request's body may pause.
        threading.Event().wait(0.3)
        yield from events[2:]

    engines.edit_events = waiting
    alone = {"policy": engines.address, "model": "small", "candidates": 1}
    _, ask = gateway(**{} if as_file else alone)
    chunks = []
    for chunk in ask(stream=True, stream_options={"include_usage": True}):
        chunks.append(chunk)
        has_arrived.set()
    (row,) = rows_of().values()
    assert "".join(texts_of(chunks)) == row["y"] == "small says Save all the files"
    assert {chunk.id for chunk in chunks} == {row["id"]}
    assert (chunks[-2].choices[0].finish_reason, chunks[-1].usage.total_tokens) == ("stop", 15)
    assert (row["cfl_output_tokens"], row["cfl_broken_off"]) == (5, None)


@pytest.mark.parametrize(
    "ending",
    [
        [None],
        [],
        [{"error": {"message": "Overloaded"}}],
        [{"choices": [{"finish_reason": "error"}]}],
    ],
    ids=["a cut connection", "no last event", "an error", "a finish reason"],
)
def test_a_stream_that_breaks_off_is_logged_and_teaches_nothing(gateway, engines, ending):
    server, ask = gateway()
    server.feedback(ask().id, 0.0)
    engines.edit_events = lambda events: [*events[:3], *ending]
    chunks = []
    with pytest.raises(openai.APIError, match="broke off"):
        chunks.extend(ask(stream=True))
    row = rows_of()[chunks[0].id]
    assert (row["y"], row["cfl_broken_off"]) == ("small says", "engine")
    server.feedback(row["id"], 1.0, correction="small speaks")
    logs = RatedLogs("live")
    assert [rating for rows in logs.newest.rated_rows() for rating in rows.rewards] == [0]
    assert not any(screened.counts.used for screened in logs.screened_feedback)


def test_a_client_that_leaves_ends_the_call(gateway, engines):
    has_ended = threading.Event()

    def endless(events):
        while not has_ended.wait(0.005):
            yield events[1]

    engines.edit_events = endless
    _, ask = gateway()
    with ask(stream=True) as stream:
        next(stream)
    wait_until(rows_of)
    has_ended.set()
    assert [row["cfl_broken_off"] for row in rows_of().values()] == ["client"]


def test_thoughts_are_neither_streamed_nor_logged(gateway, engines):
    engines.text = lambda _: "<think>Which language?</think>\nTout enregistrer"
    _, ask = gateway()
    assert texts_of(ask(stream=True)) == ["Tout enregistrer"]
    engines.text = lambda _: "<b>Tout</b> enregistrer"
    assert texts_of(ask(stream=True))[0] == "<b>To"
    assert [row["y"][:4] for row in rows_of().values()] == ["Tout", "<b>T"]


@pytest.mark.parametrize("stream", [False, True])
def test_another_engine_answers_for_one_that_fails(gateway, engines, stream):
    engines.fail("small")
    server, ask = gateway(["small", "large"])
    for _ in range(30):
        answer = ask(stream=stream)
        text = "".join(texts_of(answer)) if stream else answer.choices[0].message.content
        assert text.startswith("large")
    failed = [row for row in rows_of().values() if row["cfl_failed"]]
    assert {(row["cfl_failed"], row["cfl_system"]) for row in failed} == {("small", "large")}
    assert (failed[0]["propensity"], len(failed)) == pytest.approx((0.7375, 4), abs=1)
    assert server.shares()["small"] == pytest.approx(0.025)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("status", "message", "raised"),
    [
        (500, "Down", openai.InternalServerError),
        (401, "No such key", openai.InternalServerError),
        (400, "temperature must be below 2", openai.BadRequestError),
        (400, "The context length is exceeded", openai.BadRequestError),
    ],
)
def test_where_all_fail_the_client_learns_whose_fault_it_is(
    gateway, engines, stream, status, message, raised
):
    engines.fail("all", status, message)
    _, ask = gateway(["small", "large"])
    with pytest.raises(raised, match="large: "):
        ask(stream=stream, temperature=9)
    assert (sorted(engines.called), rows_of()) == (["large", "small"], {})


def test_a_parameter_that_an_engine_does_not_support_is_dropped(gateway, engines):
    refusal = 400, {"error": {"message": "Unsupported parameter: 'temperature'"}}, {}
    engines.fault = lambda request: refusal if "temperature" in request else None
    assert gateway()[1](temperature=0.2).model == "small"


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "no tools"),
        ({"n": 2}, "Leave out n"),
        ({"logprobs": True}, "Leave out logprobs"),
        ({"messages": [{"role": "user", "content": IMAGE}]}, "image_url"),
        ({"messages": [*HELLO, {"role": "tool", "content": "3"}]}, "tool"),
        ({"messages": [*HELLO, {"role": "assistant", "content": "Tout"}]}, "must be the user's"),
        ({"messages": []}, "messages"),
        ({"metadata": {"reward": "1"}, "stream": True}, "for its own use"),
    ],
)
def test_what_cannot_be_logged_is_refused_before_any_call(gateway, engines, request_, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as error:
        gateway()[1](**request_)
    assert (error.value.type, engines.requests) == ("invalid_request_error", [])


def test_the_clients_key_is_the_token_and_goes_no_further(gateway, engines, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-named")
    _, ask = gateway(token="secret")
    ask()
    assert engines.keys == {"Bearer none"}
    with pytest.raises(openai.AuthenticationError, match="token"):
        ask.client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError) as error:
        ask.client.embeddings.create(model="any", input="a")
    assert error.value.type == "invalid_request_error"


def test_an_output_at_the_limit_says_so(gateway, engines):
    engines.edit = lambda *_: [{"message": {"content": "Tout"}, "finish_reason": "length"}]
    assert gateway()[1](max_tokens=1).choices[0].finish_reason == "length"


def test_a_memory_edits_an_engines_answer_which_is_then_sent_whole(gateway, engines):
    server, ask = gateway(memory=True)
    server.feedback(ask().id, correction="small says Save all the folders")
    server.flush()
    chunks = list(ask(stream=True))
    assert texts_of(chunks) == ["small says Save all the folders"]
    assert engines.requests[-1]["messages"][1]["content"] == "small says Save all the folders"
    texts = [entry["text"][-5:] for entry in rows_of()[chunks[0].id]["candidates"]]
    assert texts == ["files", "lders"]


def test_a_model_in_the_process_answers_chats_too(gateway, tiny_models):
    _, ask = gateway(policy=tiny_models["gru"])
    chunks = list(ask([{"role": "user", "content": "a b"}], stream=True))
    assert "".join(texts_of(chunks)) == rows_of()[chunks[0].id]["y"]


def test_a_server_without_a_model_says_that_it_writes_nothing(gateway):
    server, ask = gateway(policy=None)
    with pytest.raises(openai.BadRequestError, match="Use /respond"):
        ask()
    assert server.respond("a", [cfl.Candidate("b")]).y == "b"
