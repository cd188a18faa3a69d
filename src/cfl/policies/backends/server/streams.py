"""A streamed answer: passing its text on as it comes, and putting it together."""

from collections.abc import Callable
from typing import Any

from cfl.chats.conversations import answer_in
from cfl.chats.thoughts import may_open_thoughts
from cfl.policies.backends.server.answers import BROKEN_OFF, REFUSED
from cfl.policies.backends.server.connection import ConnectionFault, Reply
from cfl.records import BY_CLIENT, BY_ENGINE

DONE = "[DONE]"
# In characters. An answer that goes on beyond this counts as broken off.
LONGEST = 1_000_000
# A text that may still be thoughts at this length is held back to its end.
LONGEST_MARK = 100


class StreamedAnswer:
    """An answer that starts with thoughts is not passed on, since they may go on to its end."""

    def __init__(self, show: Callable[[str], bool]) -> None:
        self._show = show
        self._pieces: list[str] = []
        self._length, self._is_showing = 0, False
        self._ending: str | None = None
        self.broken_off: str | None = None
        """Who ended it early, once some of it was shown."""

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def read(self, reply: Reply) -> Any:
        """Read the stream, and give the body that the answer would have had without one."""
        body: Any = ""
        try:
            body = self._read_events(reply)
        except ConnectionFault:
            if not self._is_showing:
                raise
        is_whole = isinstance(body, dict) and "error" not in body
        has_failed = not is_whole or BROKEN_OFF.match(str(self._ending))
        if self._is_showing and (has_failed or REFUSED.match(str(self._ending))):
            self.broken_off = self.broken_off or BY_ENGINE
        return body

    def _read_events(self, reply: Reply) -> Any:
        usage, is_done = None, False
        for event in reply.events():
            is_done |= event == DONE
            if not isinstance(event, dict):
                continue
            if event.get("error") or event.get("message"):
                return {"error": event.get("error") or event}
            usage = event.get("usage") or usage
            try:
                for choice in event.get("choices") or ():
                    self._ending = choice.get("finish_reason") or self._ending
                    self._add(_text_of(choice.get("delta") or {}))
            except (AttributeError, TypeError, ValueError):
                return ""
            if self.broken_off or self._length > LONGEST:
                return ""
        if not (is_done or self._ending):
            return ""
        choice = {"message": {"content": self.text}, "finish_reason": self._ending}
        return {"choices": [choice], "usage": usage}

    def _add(self, piece: str) -> None:
        piece = piece if self._pieces else piece.lstrip()
        if not piece:
            return
        may_start = not self._is_showing and self._length < LONGEST_MARK
        self._pieces.append(piece)
        self._length += len(piece)
        if may_start and not may_open_thoughts(self.text):
            self._is_showing, piece = True, self.text
        if self._is_showing and not self._show(piece):
            self.broken_off = BY_CLIENT


def _text_of(delta: dict[str, Any]) -> str:
    content = delta.get("content") or ""
    if not isinstance(content, str):
        content = answer_in({"role": "assistant", "content": content})
    # JSON can spell half of a surrogate pair, which no file can store.
    return content.encode(errors="replace").decode()
