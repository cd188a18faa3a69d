"""Chat messages as tools write them, in one form. What is not understood raises ValueError."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cfl.records import ASSISTANT, SYSTEM, USER

TOOL = "tool"
ROLES = {
    **dict.fromkeys(("system", "developer"), SYSTEM),
    **dict.fromkeys(("user", "human", "prompter"), USER),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "chatbot"), ASSISTANT),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard"), ASSISTANT),
    **dict.fromkeys(("tool", "function", "functioncall", "observation"), TOOL),
}
# Keys and types are spelled here as `_loose` gives them.
ROLE_KEYS = ("role", "from", "speaker", "sender", "author")
TEXT_KEYS = ("parts", "content", "contents", "blocks", "value", "text", "message", "refusal")
SYSTEM_KEYS = ("system", "systeminstruction", "systeminstructions", "instructions")
# Where a request or a response holds its messages, by whose words are wanted.
CONVERSATION_KEYS = ("messages", "conversations", "conversation", "body", "kwargs")
ENVELOPES = {
    USER: (*CONVERSATION_KEYS, "contents", "input", "prompt", "request"),
    ASSISTANT: (
        *("choices", "candidates", "generations", "message", "output", "response", "result"),
        *("completion", "generatedtext", *CONVERSATION_KEYS),
    ),
}
ALTERNATIVES = ("choices", "candidates", "generations")
TOOL_CALL_KEYS = ("toolcalls", "functioncall", "toolinvocations")
MEDIA_KEYS = ("images", "audio", "files", "attachments", "experimentalattachments")
TEXT_PARTS = ("text", "inputtext", "outputtext", "refusal")
# Thoughts, and parts that only annotate a message.
SILENT_PART = re.compile(r"(redacted)?(reasoning|think).*|stepstart|source.*|data.+|cache.*")
SILENT_KEYS = ("reasoningcontent", "cachepoint", "thoughtsignature", "class")

Fields = dict[str, Any]


@dataclass(frozen=True)
class Message:
    role: str
    text: str
    """Without any part that holds thoughts."""
    other_content: str | None = None
    """What it holds besides text, such as a tool call."""


def read_messages(value: Any, role: str) -> list[Message]:
    """Give the messages of a request, a response, a list of messages, or one message or content.

    `role` says whose words are wanted, USER or ASSISTANT. A message that names no role has it.
    """
    if isinstance(value, str):
        return [Message(role, value)]
    if isinstance(value, Mapping):
        return _of_object(fields_of(value), role)
    if not isinstance(value, list | tuple):
        raise ValueError(f"{value!r:.40} is no text and no chat message")
    if _is_pair(value):
        return [_message(ROLES[_loose(value[0])], value[1])]
    if len(value) > 1 and all(isinstance(item, str) for item in value):
        raise ValueError(f"it is a list of {len(value)} texts. Choose one with a path, as in y[0]")
    if value and all(map(_is_part, value)):
        return [_message(role, value)]
    if sum("finishreason" in fields_of(item) for item in value) > 1:
        _refuse_alternatives(value, "y")
    return [message for item in value for message in read_messages(item, role)]


def is_chat(value: Any) -> bool:
    """Say whether a value that a text spelled is meant as chat messages, and is not just JSON."""
    if isinstance(value, list):
        return any(_is_pair(item) or _is_turn_or_part(item) or is_chat(item) for item in value)
    if not (fields := fields_of(value)):
        return False
    has_content = not fields.keys().isdisjoint([*TEXT_KEYS, *TOOL_CALL_KEYS, "data", "kwargs"])
    if has_content and ("role" in fields or _known_role(fields)):
        return True
    is_call = "model" in fields and not fields.keys().isdisjoint(["prompt", "input", "response"])
    if is_call or "finishreason" in fields or "generatedtext" in fields:
        return True
    return any(
        is_chat(fields.get(key)) for key in {*ENVELOPES[USER], *ENVELOPES[ASSISTANT], "parts"}
    )


def fields_of(value: Any) -> Fields:
    """Give an object's fields by their loose names, without the empty ones that SDKs dump."""
    if not isinstance(value, Mapping):
        return {}
    # OpenInference writes message.role for role.
    fields = {_loose(str(key).rpartition(".")[2]): item for key, item in value.items()}
    return {key: item for key, item in fields.items() if item not in (None, [], {})}


def _loose(name: Any) -> str:
    return re.sub(r"[\s_-]", "", name.casefold()) if isinstance(name, str) else ""


def _is_pair(value: Any) -> bool:
    """As in LangChain's ("human", "Hi")."""
    return isinstance(value, list | tuple) and len(value) == 2 and _loose(value[0]) in ROLES


def _is_turn_or_part(item: Any) -> bool:
    fields = fields_of(item)
    names_role = len(fields) > 1 and any(_loose(value) in ROLES for value in fields.values())
    kind = _loose(fields.get("type"))
    is_typed = kind in (*TEXT_PARTS, "reasoning", "thinking", "tooluse", "functioncall")
    return names_role or is_typed or fields.keys() - {"thought", *SILENT_KEYS} == {"text"}


def _is_part(item: Any) -> bool:
    fields = fields_of(item)
    if isinstance(item, list | tuple) or _known_role(fields) or fields.get("type") == "message":
        return False
    if any(_loose(value) in ROLES for key, value in fields.items() if key not in TEXT_KEYS):
        return False
    return fields.keys().isdisjoint([*ROLE_KEYS, "parts", "finishreason", *ENVELOPES[ASSISTANT]])


def _known_role(fields: Fields) -> str | None:
    """LangChain names the role by a message's type or class."""
    path = fields.get("id") if "lc" in fields else None
    names = [fields.get(key) for key in (*ROLE_KEYS, "type", "class")]
    for name in [*names, path[-1] if isinstance(path, list) else None]:
        word = _loose(fields_of(name).get("role", name))
        word = word.removesuffix("chunk").removesuffix("message")
        if word in ROLES:
            return ROLES[word]
    return None


def _of_object(fields: Fields, role: str) -> list[Message]:
    if own_role := _known_role(fields):
        return [_message_of(own_role, fields)]
    for key in ROLE_KEYS:
        if key in fields and not fields.keys().isdisjoint(TEXT_KEYS):
            raise ValueError(f"a message has the unknown {key} {fields[key]!r:.40}")
    for key in ENVELOPES[role]:
        if key in fields:
            return _system_messages(fields) + _of_envelope(fields, key, role)
    if "parts" in fields or "finishreason" in fields or fields.get("type") == "message":
        return [_message_of(role, fields)]
    if "content" in fields and "type" not in fields:
        return read_messages(fields["content"], role)
    if "type" in fields or fields.keys() <= {"text", "thought", *SILENT_KEYS}:
        return [_message(role, [fields])]
    raise ValueError(
        f"it is an object with the keys {', '.join(fields)[:80]}, and no chat message. Name the "
        "text within it by a path, as in y.text"
    )


def _of_envelope(fields: Fields, key: str, role: str) -> list[Message]:
    content = fields[key]
    if key in ALTERNATIVES and isinstance(content, list):
        # LangChain has a list of alternatives for each prompt.
        _refuse_alternatives(content[0] if isinstance(content[0], list) else content, f"y.{key}")
        _refuse_alternatives(content, f"y.{key}")
    if fields.keys() & MEDIA_KEYS:
        return [Message(role, "", "an attachment")]
    return read_messages(content, role)


def _refuse_alternatives(answers: Sequence[Any], path: str) -> None:
    if len(answers) > 1:
        raise ValueError(
            f"it holds {len(answers)} answers. Name the one that was shown by a path, as in "
            f"{path}[0]"
        )


def _system_messages(fields: Fields) -> list[Message]:
    holder = fields_of(fields.get("config")) | fields
    return [_message(SYSTEM, holder[key]) for key in SYSTEM_KEYS if key in holder]


def _message_of(role: str, fields: Fields) -> Message:
    for wrapper in ("data", "kwargs", "additionalkwargs"):
        fields = fields_of(fields.get(wrapper)) | fields
    if role == TOOL or fields.keys() & TOOL_CALL_KEYS:
        return Message(role, "", "a tool's call or result")
    if fields.keys() & MEDIA_KEYS:
        return Message(role, "", "an attachment")
    if fields.get("phase") == "commentary" or fields.get("channel") in ("analysis", "commentary"):
        return Message(role, "")
    contents = (fields[key] for key in TEXT_KEYS if fields.get(key, "") != "")
    content = next(contents, "")
    if content == "" and "output" in fields:
        # Open WebUI keeps a response's items here.
        return [Message(role, ""), *read_messages(fields["output"], role)][-1]
    return _message(role, content)


def _message(role: str, content: Any) -> Message:
    if "parts" in fields_of(content):
        content = fields_of(content)["parts"]
    try:
        texts = [_part_text(part) for part in (content if isinstance(content, list) else [content])]
    except _NoText as error:
        return Message(role, "", str(error))
    # An answer may be cut into parts in the middle of a sentence, around a citation.
    return Message(role, ("" if role == ASSISTANT else "\n").join(filter(None, texts)))


class _NoText(Exception):
    pass


def _part_text(part: Any) -> str:
    if isinstance(part, str):
        return part
    if not isinstance(part, Mapping):
        raise _NoText(f"the content {part!r:.40}")
    fields = fields_of(part)
    kind = fields.get("type", fields.get("blocktype"))
    if fields.get("thought") is True or SILENT_PART.fullmatch(_loose(kind)):
        return ""
    if _loose(kind) in TEXT_PARTS or (kind is None and fields.keys() & {"text", "value"}):
        key = next((key for key in TEXT_KEYS if key in fields), "")
        return _part_text(fields.get(key, ""))
    if "citationscontent" in fields:
        return _message(ASSISTANT, fields_of(fields["citationscontent"]).get("content")).text
    if unknown := [key for key in fields if key not in SILENT_KEYS]:
        raise _NoText(f"a part of the type {kind or unknown[0]!r:.40}")
    return ""
