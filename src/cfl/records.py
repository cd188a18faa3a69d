"""The records that policies, rewards and logs pass to one another."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

SYSTEM, USER, ASSISTANT = "system", "user", "assistant"
MAX_SYSTEMS = 200


class Turn(NamedTuple):
    """One message of a conversation, by the SYSTEM, the USER or the ASSISTANT."""

    role: str
    text: str


BY_ENGINE, BY_CLIENT = "engine", "client"


@dataclass(frozen=True, slots=True)
class Call:
    """What it took to write an output, as far as that is known."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None
    price: float | None = None
    failed: str | None = None
    """The engine that was drawn and gave no answer, so that another wrote the output."""
    broken_off: str | None = None
    """For a stream that ended early, BY_ENGINE or BY_CLIENT."""
    chances: Mapping[str, float] | None = None
    """Of each engine, where cfl drew one."""
    is_cut: bool = False
    """Whether it stopped at the limit of tokens."""


@dataclass(frozen=True, slots=True)
class Caller:
    """The application that waits for the answer to a chat."""

    id: str
    """That of its row, which a stream tells before the row is written."""
    parameters: Mapping[str, Any]
    """Such as the temperature, for a chat server."""
    show: Callable[[str], bool] | None = None
    """Takes each piece of a streamed answer, and says whether anyone still listens."""


# Nothing changes one, but a frozen class would take five times as long to make them by the million.
@dataclass(slots=True)
class Candidate:
    """One entry of a decoder's n-best list. A higher `score` is better."""

    text: str
    score: float = 0.0
    features: Mapping[str, float] = field(default_factory=dict)
    token_ids: Sequence[int] | None = None
    system: str | None = None
    """The engine that wrote it, where several did."""
    probability: float | None = None
    """The chance that it had of being shown, where a log states that."""
    call: Call | None = field(default=None, compare=False, repr=False)
    """For its whole list."""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Millions are spooled or sent to workers, and a dataclass's own pickling is slow."""
        return type(self), _FIELDS_OF_CANDIDATE(self)


_FIELDS_OF_CANDIDATE = attrgetter(*(item.name for item in fields(Candidate)))


@dataclass(frozen=True, slots=True)
class Input:
    """A source text, with its n-best list where one is known.

    `line` is its position in the source file, by which a feedback simulator finds the reference.
    `context` holds the kept columns of a log.
    """

    text: str
    candidates: Sequence[Candidate] = ()
    line: int | None = None
    context: Mapping[str, str | float | None] = field(default_factory=dict)
    turns: Sequence[Turn] = ()
    """The whole conversation, where it is more than one message of the user."""
    caller: Caller | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_turns(cls, turns: Sequence[Turn]) -> "Input":
        """Make the input of a conversation that ends with the user's turn.

        Its text leaves out the system prompt, which says how to answer and not what.
        """
        spoken = [turn for turn in turns if turn.role != SYSTEM]
        if len(spoken) == 1:
            text = spoken[0].text
        else:
            text = "\n\n".join(f"{turn.role.capitalize()}: {turn.text}" for turn in spoken)
        return cls(text, turns=tuple(turns) if len(turns) > 1 else ())


@dataclass(frozen=True, slots=True)
class Prompt:
    """What a network or a chat server is asked for one input."""

    text: str
    source_language: str | None = None
    target_language: str | None = None
    earlier_turns: tuple[Turn, ...] = ()
    """The messages that a chat model gets before this one."""
    examples: tuple[tuple[str, str], ...] = ()
    """Sources with their translations. They become earlier turns, once all prompters have run."""
    instructions: tuple[str, ...] = ()
    """Lines that then join the system prompt."""

    @property
    def messages(self) -> list[dict[str, str]]:
        turns = [*self.earlier_turns, (USER, self.text)]
        return [{"role": role, "content": text} for role, text in turns]


@dataclass(frozen=True, slots=True)
class Output:
    """A generated text and the log-probability with which it was chosen."""

    text: str
    log_prob: float = 0.0
    token_ids: Sequence[int] | None = None
    system: str | None = None
    call: Call | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Preference:
    """Of two outputs for one source."""

    chosen: str
    rejected: str
    tie: bool = False


@dataclass(frozen=True, slots=True)
class Span:
    """An error in a text, in code points. An empty span is where something is missing."""

    start: int
    end: int
    gravity: float = 1.0
    """Relative to the log's typical error."""


@dataclass(frozen=True, slots=True)
class Marked:
    """A text that is right, but for its spans."""

    text: str
    spans: Sequence[Span] = ()
    rest_is_right: bool = True
    """False where it has further errors, whose places are unknown."""
    is_whole: bool = False
    """Whether it is known to leave nothing out."""


RATER = "cfl_rater"
"""The key of `Input.context` that says who rated a logged row."""

PROPOSED = "cfl_edit_of"
"""The feature of a candidate that is an edit of another. Its value is that one's place."""

Reference = str | tuple[str, ...]
"""What an output is scored against: one text, or several."""

Location = str | os.PathLike[str]
"""A path or an fsspec URL."""


class ServerAddress(str):
    """A URL that a user typed as a policy, and that names a chat server and not a folder."""
