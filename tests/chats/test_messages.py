"""Chat messages, as each tool writes them."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfl
from cfl.chats import messages
from cfl.logging import columnwise
from cfl.logging.cells import as_output, as_source

RULE, ASKED, SAID, THOUGHT = "Be brief.", 'Open l\'"file"', "Datei öffnen", "A menu item."
USER = {"role": "user", "content": ASKED}
ASSISTANT = {"role": "assistant", "content": SAID}


def text(value, kind="text", key="text"):
    return {"type": kind, key: value}


def langchain(name, content):
    path = ["langchain", "schema", "messages", name]
    return {"lc": 1, "type": "constructor", "id": path, "kwargs": {"content": content}}


REQUESTS = {
    "openai": {"model": "m", "messages": [{"role": "developer", "content": RULE}, USER]},
    "responses": {
        "model": "m",
        "instructions": RULE,
        "input": [{"type": "message", "role": "user", "content": [text(ASKED, "input_text")]}],
        "text": {"format": {"type": "text"}},
    },
    "batch": {"custom_id": "1", "body": {"messages": [{"role": "system", "content": RULE}, USER]}},
    "anthropic": {"system": [text(RULE)], "messages": [USER | {"content": [text(ASKED)]}]},
    "bedrock": {
        "system": [{"text": RULE}, {"cachePoint": {"type": "default"}}],
        "messages": [USER | {"content": [{"text": ASKED}]}],
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": RULE}]},
        "contents": [{"parts": [{"text": ASKED, "inline_data": None, "thought": None}]}],
    },
    "opentelemetry": [
        {"role": role, "parts": [text(said, key="content")]}
        for role, said in (("system", RULE), ("user", ASKED))
    ],
    "openinference": [
        {"message.role": "system", "message.content": RULE},
        {
            "message.role": "user",
            "message.contents": [{"message_content.type": "text", "message_content.text": ASKED}],
        },
    ],
    "langchain dicts": [
        {"type": "system", "data": {"content": RULE, "type": "system"}},
        {"type": "human", "data": {"content": [ASKED], "additional_kwargs": {}}},
    ],
    "langsmith": {
        "messages": [[langchain("SystemMessage", RULE), langchain("HumanMessage", ASKED)]]
    },
    "langchain pairs": [("system", RULE), ("human", ASKED)],
    "sharegpt": {"system": RULE, "conversations": [{"from": "human", "value": ASKED}]},
    "llamaindex": [
        {"role": role, "blocks": [{"block_type": "text", "text": said}]}
        for role, said in (("system", RULE), ("user", ASKED))
    ],
    "ollama": {"model": "m", "system": RULE, "prompt": ASKED},
    "capitals": [{"Role": "SYSTEM", "Text": RULE}, {"speaker": "Human", "message": ASKED}],
    "instructions last": [USER, {"role": "system", "content": RULE}],
}
ANSWERS = {
    "openai": {
        "choices": [
            {
                "finish_reason": "stop",
                "message": ASSISTANT | {"tool_calls": [], "refusal": None, "reasoning": THOUGHT},
            }
        ]
    },
    "completions": {"choices": [{"text": SAID, "index": 0, "finish_reason": "stop"}]},
    "responses": {
        "instructions": RULE,
        "output": [
            {"type": "reasoning", "summary": [text(THOUGHT, "summary_text")]},
            ASSISTANT | {"phase": "commentary", "content": [text(THOUGHT, "output_text")]},
            ASSISTANT | {"type": "message", "content": [text(SAID, "output_text")]},
        ],
    },
    "anthropic": ASSISTANT
    | {"content": [text(THOUGHT, "thinking", "thinking"), text(SAID[:3]), text(SAID[3:])]},
    "anthropic's content": [{"type": "redacted_thinking", "data": "x"}, text(SAID)],
    "bedrock": {
        "output": {
            "message": ASSISTANT
            | {
                "content": [
                    {"reasoningContent": {"reasoningText": {"text": THOUGHT}}},
                    {"text": SAID},
                ]
            }
        }
    },
    "gemini": {
        "candidates": [
            {
                "finishReason": "STOP",
                "content": {
                    "role": "model",
                    "parts": [
                        {"text": THOUGHT, "thought": True},
                        {"text": SAID, "thoughtSignature": "x"},
                    ],
                },
            }
        ]
    },
    "opentelemetry": [
        {
            "role": "assistant",
            "finish_reason": "stop",
            "parts": [text(THOUGHT, "reasoning", "content"), text(SAID, key="content")],
        }
    ],
    "vercel": {
        "role": "assistant",
        "parts": [
            {"type": "step-start"},
            text(THOUGHT, "reasoning"),
            text(SAID),
            {"type": "data-x"},
        ],
    },
    "langchain": {"generations": [[{"text": SAID, "message": langchain("AIMessageChunk", SAID)}]]},
    "langchain's dump": {
        "type": "ai",
        "content": SAID,
        "additional_kwargs": {"reasoning_content": THOUGHT},
    },
    "sharegpt": [{"from": "human", "value": ASKED}, {"from": "gpt", "value": SAID}],
    "trl": [ASSISTANT | {"thinking": THOUGHT}],
    "mistral": ASSISTANT | {"content": [text([text(THOUGHT)], "thinking", "thinking"), text(SAID)]},
    "ollama": {"model": "m", "response": SAID, "thinking": THOUGHT, "done": True},
    "open webui": ASSISTANT
    | {"content": "", "output": [{"type": "message", "content": [text(SAID, "output_text")]}]},
    "chatgpt": {
        "author": {"role": "assistant"},
        "content": {"content_type": "text", "parts": [SAID]},
    },
    "tags": [ASSISTANT | {"content": f"<think>{THOUGHT}</think>{SAID}"}],
}
SPELLINGS = {
    "object": lambda value: value,
    "json": json.dumps,
    "json twice": lambda value: json.dumps(json.dumps(value)),
    "python": repr,
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_gives_its_turns(name):
    for spelling, spell in SPELLINGS.items():
        source = as_source(spell(REQUESTS[name]))
        assert (source.text, source.turns) == (ASKED, (("system", RULE), ("user", ASKED))), spelling


@pytest.mark.parametrize("name", ANSWERS)
def test_a_response_gives_its_answer_alone(name):
    for spelling, spell in SPELLINGS.items():
        assert as_output(spell(ANSWERS[name])) == SAID, spelling


@pytest.mark.parametrize(
    "cell",
    [
        str(np.array([USER, ASSISTANT])),
        repr([USER, ASSISTANT | {"content": np.array([text(SAID)])}]),
        f"[HumanMessage(content={ASKED!r}, additional_kwargs={{}}), AIMessage(content={SAID!r})]",
    ],
)
def test_objects_as_python_prints_them(cell):
    assert (as_source(cell, holds_answer=True).text, as_output(cell)) == (ASKED, SAID)


@pytest.mark.parametrize(
    "written",
    [
        "<think>\nT\n</think>\n\nA",
        "T\n</think>\n\nA",
        " <Thinking>T</Thinking><think></think>A",
        "<thought>T</thought>A",
        "[THINK]T[/THINK]A",
        "◁think▷T◁/think▷A",
        "<think>T</think>\n<answer>\nA\n</answer>",
        "<|begin_of_thought|>T<|end_of_thought|>\n\n<|begin_of_solution|>A<|end_of_solution|>",
        "<|channel|>analysis<|message|>T<|end|><|start|>assistant<|channel|>final<|message|>A<|return|>",
        "analysisTassistantfinalA",
        "<|channel>thought\nT<channel|>A<turn|>",
        '<details type="reasoning" done="true">\n<summary>S</summary>\n> T\n</details>\nA',
        ":::thinking\nT\n:::\nA",
    ],
)
def test_thoughts_in_the_text_are_left_out(written):
    assert columnwise.outputs(pa.array([written]), pa.array(["x"])).to_pylist() == ["A"]


@pytest.mark.parametrize(
    "cell",
    [
        "{count} files",
        "[1, 2]",
        '{"title": "Open", "role": "admin"}',
        '["Open", "Close"]',
        '{"type": "user", "name": "Ann"}',
        "print(end='')",
        "Use <think> and </think> for thoughts",
        "<details><summary>More</summary></details>",
        "[user] said: 'hi', twice",
    ],
)
def test_a_text_that_only_resembles_messages_stays(cell):
    assert (as_source(cell), as_output(cell)) == (cfl.Input(cell), cell)


def test_a_sources_own_markup_is_no_thought():
    assert (
        as_output("<reason>Zu spät</reason>!", "<reason>Late</reason>!")
        == "<reason>Zu spät</reason>!"
    )


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ([USER | {"content": [text(ASKED), {"type": "image_url"}]}], "type 'image_url'"),
        ([USER | {"images": ["x"]}], "an attachment"),
        ([{"parts": [{"text": None, "inlineData": {"data": "x"}}]}], "inlinedata"),
        ([{"role": "user", "parts": [text("aGk=", "blob", "content")]}], "type 'blob'"),
        ([USER, {"role": "tool", "content": "the ticket"}], "a tool's call"),
        ([{"role": "narrator", "content": ASKED}], "unknown role 'narrator'"),
        ('[{"role": "user", "utterance": "Hi"}]', "no text that cfl can find"),
        ('[{"who": "user", "text": "Hi"}]', "no chat message"),
        ([ASSISTANT], "no message of the user"),
        ([], "no message of the user"),
        ({"en": ASKED}, "by a path"),
        (["a", "b"], "list of 2 texts"),
        (json.dumps([USER])[:-5], "cut off"),
    ],
)
def test_a_source_that_is_not_understood_is_refused(cell, cause):
    with pytest.raises(ValueError, match=cause):
        as_source(cell)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ([ASSISTANT, USER, ASSISTANT | {"content": None}], "empty"),
        ([ASSISTANT, USER, {"type": "reasoning", "summary": []}], "empty"),
        ("<think>It goes on", "nothing but thoughts"),
        (ASSISTANT | {"tool_calls": [{"id": "1"}]}, "a tool's call"),
        ({"choices": [{"message": ASSISTANT}] * 2}, "2 answers"),
        ([ASSISTANT | {"finish_reason": "stop"}] * 2, "2 answers"),
        ([USER], "from the assistant"),
    ],
)
def test_an_answer_that_is_not_understood_is_refused(cell, cause):
    with pytest.raises(ValueError, match=cause):
        as_output(cell)


def test_the_context_is_part_of_the_source_and_what_follows_the_answer_is_not():
    first = ASSISTANT | {"content": "<think>T</think>Akte"}
    chat = [USER, first, USER | {"content": "Again."}, ASSISTANT, USER | {"content": "Thanks"}]
    source = as_source(chat, holds_answer=True)
    assert source.text == f"User: {ASKED}\n\nAssistant: Akte\n\nUser: Again."
    assert source == cfl.conversation(chat[:3]) == as_source(chat[:4])
    assert as_source({"input": chat[:3], "output": [ASSISTANT]}, holds_answer=True) == source


KEYS = [
    *messages.ROLE_KEYS,
    *messages.TEXT_KEYS,
    *messages.ENVELOPES["assistant"],
    "type",
    "lc",
    "id",
]
VALUES = st.recursive(
    st.sampled_from([None, 1, True, "", "hi", "user", "ai", "text", "reasoning"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(VALUES, max_size=3))
def test_no_object_becomes_an_empty_or_a_serialised_text(value):
    for read in (as_output, lambda cell: as_source(cell).text):
        with suppress(ValueError):
            found = read(value)
            assert found.strip()
            assert not set("[{") & set(found)
