"""A source's turns and an answer's text, from chat messages. A fault raises ValueError."""

import re
from itertools import groupby
from operator import attrgetter
from typing import Any

from cfl.chats.literals import parse_literal
from cfl.chats.messages import ROLE_KEYS, ROLES, Message, is_chat, read_messages
from cfl.chats.thoughts import without_thoughts
from cfl.errors import CflError
from cfl.records import ASSISTANT, SYSTEM, USER, Input, Turn

# In a syntax that Arrow knows too. A text that this does not find holds no messages.
MAY_BE_CHAT = r'\A\s*("?[\[{]|[A-Za-z]+\(\w+=)'
HAS_KEYS = re.compile(r"""["']\s?[:,]|\(\w+=""")
NAMES_ROLE = re.compile(
    rf"""["']({"|".join(ROLE_KEYS)}|type)\\?["']: ?\\?["']({"|".join(ROLES)})\b|Message\(\w+=""",
    re.IGNORECASE,
)


def chat_in(cell: Any) -> Any:
    """Give the messages that a cell holds or spells, or None if it is a plain text or a number."""
    if isinstance(cell, list | tuple | dict):
        return cell
    if not (isinstance(cell, str) and re.match(MAY_BE_CHAT, cell) and HAS_KEYS.search(cell)):
        return None
    try:
        value = parse_literal(cell)
    except ValueError:
        if NAMES_ROLE.search(cell):
            raise ValueError("it starts as chat messages, but is cut off or broken") from None
        return None
    if isinstance(value, str):
        # Some exports encode their JSON twice.
        return chat_in(value)
    return value if is_chat(value) else None


def answer_in(chat: Any) -> str:
    """Give the text of what the assistant said last, which may be empty or start with thoughts."""
    answers = [message for message in _messages(chat, ASSISTANT) if message.role == ASSISTANT]
    if not answers:
        raise ValueError("none of its messages is from the assistant")
    return _text_of(answers[-1])


def turns_in(chat: Any, holds_answer: bool = False) -> list[Turn]:
    """Give the conversation that was answered, which ends with a turn of the user.

    With `holds_answer`, the answer is among these messages, and whatever follows it is left out.
    """
    messages = _messages(chat, USER)
    if holds_answer and messages == _messages(chat, ASSISTANT):
        answers = [place for place, message in enumerate(messages) if message.role == ASSISTANT]
        messages = messages[: max(answers, default=len(messages))]
    turns = []
    for role, run in groupby(messages, attrgetter("role")):
        texts = [_text_of(message) for message in run]
        if role == ASSISTANT:
            texts = list(map(without_thoughts, texts))
        turns.append(Turn(role, "\n\n".join(filter(str.strip, texts))))
    while turns and turns[-1].role == ASSISTANT:
        turns.pop()
    if turns and turns[-1].role == SYSTEM:
        # Some applications put their instructions last.
        turns.insert(0, turns.pop())
    questions = [turn for turn in turns if turn.role == USER]
    if not questions or turns[-1].role != USER:
        raise ValueError("it has no message of the user to answer")
    if not all(turn.text for turn in questions):
        raise ValueError("a message of the user has no text that cfl can find")
    return [turn for turn in turns if turn.text]


def conversation(messages: Any) -> Input:
    """Make an input of chat messages, in any form that `cfl import` reads."""
    try:
        return Input.from_turns(turns_in(messages))
    except ValueError as error:
        raise CflError(f"The conversation is refused: {error}.") from None


def _messages(chat: Any, role: str) -> list[Message]:
    try:
        return read_messages(chat, role)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _text_of(message: Message) -> str:
    if message.other_content:
        raise ValueError(f"a message holds {message.other_content}, and cfl reads only text")
    return message.text
