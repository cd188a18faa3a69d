"""The bodies of the HTTP requests and answers, with their limits."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cfl.records import Candidate, Input
from cfl.serving.server import Status

MAX_BODY_BYTES, MAX_CHARACTERS, MAX_CANDIDATES = 1 << 20, 10_000, 256
Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Number = Annotated[float, Field(ge=-1e15, le=1e15)]
# To JSON, 3.0 is a whole number too.
Whole = BeforeValidator(lambda n: int(n) if isinstance(n, float) and n.is_integer() else n)
Offset = Annotated[int, Field(ge=0, le=2 * MAX_CHARACTERS), Whole]
KeptValue = Annotated[str, Field(max_length=1000)] | bool | int | float | None


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Entry(Body):
    """One output to choose from."""

    text: Text
    score: Number = Field(0.0, description="The decoder's score; higher is better.")
    system: Name | None = Field(None, description="The engine that wrote it.")
    features: dict[Name, Number] = Field({}, max_length=64)


class Request(Body):
    """Any further field, such as `language` or `user`, is kept as a column of the log."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, KeptValue] = Field(init=False)

    source: Text
    candidates: list[Entry | Text] | None = Field(
        None, max_length=MAX_CANDIDATES, description="Your own outputs, your first choice first."
    )

    def as_input(self) -> Input:
        candidates = []
        for entry in self.candidates or ():
            if isinstance(entry, str):
                candidates.append(Candidate(entry))
            else:
                candidates.append(
                    Candidate(entry.text, entry.score, entry.features, system=entry.system)
                )
        return Input(self.source, candidates, context=self.__pydantic_extra__)


class Mark(Body):
    """With null for both ends, something is missing from the output."""

    start: Offset | None
    end: Offset | None
    severity: Name | Number | None = None


class Feedback(Body):
    """At least one of `reward`, `correction` and `spans`."""

    id: Name
    reward: Number | bool | None = Field(None, description="On the log's scale, or a thumb.")
    correction: Text | None = Field(None, description="The output as the user edited it.")
    spans: list[Mark] | None = Field(None, max_length=1000, description="Errors in the output.")
    offsets: Literal["code-points", "utf-16"] = "code-points"
    rater: Name | int | None = None
    replace: bool = Field(False, description="Take the place of other feedback of the same kind.")


class Stored(BaseModel):
    id: str
    changed: bool = Field(description="False for a repeated call.")


class Swap(Body):
    """Folders on the server's disk, versions that it has served, or names that it was started with.

    The name `candidates`, or null for the policy, is no model.
    """

    policy: Annotated[str, Field(min_length=1, max_length=1000)] | None
    baseline: Annotated[str, Field(min_length=1, max_length=1000)] | None = None


class Health(BaseModel):
    status: Status = Field(
        description="Behind: the log cannot be written. Stalled: the model does not answer."
    )
    model_version: str
    baseline_version: str | None


class Problem(BaseModel):
    detail: str
