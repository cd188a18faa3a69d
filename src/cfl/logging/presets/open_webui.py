"""Open WebUI's export of feedback, and its export of chats."""

from collections.abc import Iterator, Mapping
from typing import Any

from cfl.logging.presets.protocol import (
    BadRecord,
    Export,
    LeftOut,
    Offer,
    Record,
    Row,
    if_text_only,
    nested,
)

LIKELY_COLUMNS = ("id", "data", "meta", "snapshot")
OFFERS = (
    Offer("id", "id"),
    Offer("x", "conversation"),
    Offer("y", "answer"),
    Offer("reward", "rating", reward_range=(-1, 1)),
    Offer("rater", "user_id"),
    Offer("system", "model"),
    Offer("keep", "created_at"),
)


def rows(export: Export) -> Iterator[Row | LeftOut]:
    """Give a row for each rated answer, with the branch of the chat that led to it."""
    for record in export.records:
        if record.has("snapshot"):
            chat, data = nested(record.fields, "snapshot", "chat", "chat"), record.get("data")
            message_id = nested(record.fields, "meta", "message_id")
            own = {"rating": nested(data, "rating"), "model": nested(data, "model_id")}
            yield _row(record, chat, message_id, own)
        elif isinstance(messages := nested(record.fields, "chat", "history", "messages"), dict):
            for message_id, message in messages.items():
                if rating := nested(message, "annotation", "rating"):
                    own = {"rating": rating, "id": message.get("feedbackId") or message_id}
                    yield _row(record, record.fields["chat"], message_id, own)
        else:
            cause = "it has no snapshot of the chat. Export the feedback, or the chats, as JSON"
            raise BadRecord(record.place, cause)


def rated_branch(chat: Any, message_id: Any) -> list[dict[str, Any]]:
    """Return the messages up to the rated one. A chat's own list has only the last branch shown."""
    history, branch = nested(chat, "history", "messages"), {}
    while isinstance(message_id, str) and message_id not in branch:
        message = nested(history, message_id)
        if not isinstance(message, dict):
            return []
        branch[message_id] = message
        message_id = message.get("parentId")
    return list(branch.values())[::-1]


def _row(record: Record, chat: Any, message_id: Any, own: Mapping[str, Any]) -> Row | LeftOut:
    branch = rated_branch(chat, message_id)
    if not branch:
        return LeftOut(record.place, "the snapshot lacks the rated message")
    *conversation, answer = branch
    if system_prompt := nested(chat, "params", "system"):
        conversation.insert(0, {"role": "system", "content": system_prompt})
    columns = {**record.fields, **own, "conversation": conversation, "answer": answer}
    # In an arena, `model` is the arena's own name.
    model = answer.get("selectedModelId") or own.get("model") or answer.get("model")
    columns["model"] = model or "unknown"
    if columns["rating"] in (0, "0"):
        columns["rating"] = None
    return if_text_only(Row(record.place, columns, OFFERS), conversation, answer)
