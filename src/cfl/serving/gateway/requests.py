"""The body of a chat completion, and the input that it stands for."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from cfl.chats.conversations import conversation
from cfl.errors import CflError
from cfl.logging.journal.entries import as_body
from cfl.records import Caller, Input
from cfl.serving.bodies import Body, KeptValue, Name

MAX_MESSAGES = 1000
# What these parameters ask for has no place in a row. Each has the values that ask for nothing.
UNSUPPORTED: dict[str, tuple[str, list[Any]]] = {
    **dict.fromkeys(("tools", "functions"), ("tools", [[]])),
    **dict.fromkeys(("tool_choice", "function_call"), ("tools", ["none", "auto"])),
    "n": ("several answers", [1]),
    "audio": ("audio", []),
    "modalities": ("audio or images", [["text"]]),
    "logprobs": ("log-probabilities", [False]),
    "top_logprobs": ("log-probabilities", [0]),
}


class Message(Body):
    model_config = ConfigDict(extra="allow")
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[dict[str, Any]] | None = None


class StreamOptions(Body):
    model_config = ConfigDict(extra="ignore")
    include_usage: bool | None = None


class ChatRequest(Body):
    """Any further parameter, such as `temperature`, goes to the engine as it is."""

    model_config = ConfigDict(extra="allow")

    model: str | None = Field(None, description="Any name. The server's policy decides.")
    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    user: Annotated[str, Field(max_length=1000)] | None = Field(None, description="A kept field.")
    metadata: dict[Name, KeptValue] | None = Field(None, description="Further kept fields.")

    def as_input(self, id: str, show: Callable[[str], bool] | None) -> Input:
        """`id` and `show` are as in `Caller`."""
        parameters = self._parameters()
        # The reader would drop a last message of the assistant's, which asks to be continued.
        if self.messages[-1].role == "assistant":
            raise CflError("The last message must be the user's. cfl cannot continue an answer.")
        item = conversation([message.model_dump() for message in self.messages])
        # This refuses what no row could hold, before an engine is paid for it.
        as_body({"turns": item.turns or item.text})
        fields = dict(self.metadata or {})
        if self.user:
            fields["user"] = self.user
        return replace(item, context=fields, caller=Caller(id, parameters, show))

    def _parameters(self) -> dict[str, Any]:
        given = {name: v for name, v in (self.model_extra or {}).items() if v is not None}
        for name, (wish, harmless) in UNSUPPORTED.items():
            if name in given and given.pop(name) not in harmless:
                raise CflError(
                    f"cfl logs one text for each request, and no {wish}. Leave out {name}."
                )
        return given
