"""Settings of the commands that put a policy to use."""

from collections.abc import Sequence
from typing import Annotated, Literal

from annotated_types import Ge, Le

from cfl.errors import CflError
from cfl.policies.protocols import PolicyLike
from cfl.records import Location
from cfl.settings.fields import REQUIRED, Chance, Heading, Natural, Positive, option, path
from cfl.settings.shared import (
    NBEST_HELP,
    POLICY_HELP,
    DecodingFields,
    EngineOutputFields,
    GlossaryFields,
    MemoryFields,
    OutputFields,
    PrecisionFields,
)


class TranslateSettings(GlossaryFields, EngineOutputFields, PrecisionFields, DecodingFields):
    """Give a policy's best output for each line of a file, or fill a document's targets."""

    EVERYDAY = ("policy", "source", "nbest", "systems", "out")
    policy: PolicyLike | None = path(None, POLICY_HELP, "POLICY")
    source: Location | None = path(
        None, "Source texts, one a line. Or a document: XLIFF, PO or a JSON resource."
    )
    nbest: Location | None = path(None, NBEST_HELP)
    out: Location | None = path(
        None, "A new file for the outputs, which a document needs.", "FILE", affects_result=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.policy is None and self.glossary is None:
            raise CflError("--policy is required.")


class ServeSettings(MemoryFields, DecodingFields):
    """Answer requests with a policy, explore a little, and log them with their feedback."""

    EVERYDAY = ("policy", "explore", "memory", "reward_range", "out", "port")
    HEADING = Heading.SERVING
    policy: PolicyLike | None = path(None, POLICY_HELP, "POLICY")
    explore: Chance | None = option(
        None, "The share of requests that get a sample: as remembered, or 0.1; 0.05 for engines."
    )
    memory: bool = option(
        False, "Use corrections as they arrive. That shows one user's words to another."
    )
    alpha: Positive | None = option(None, "The Gibbs policy's sharpness.")
    seed: Natural | None = option(None, "Seeds the draws; by default each server differs.")
    out: Location | None = path(None, "A new log, or one that was served before.", "LOG")
    baseline: PolicyLike | None = path(
        None, "Give this policy half of the requests, at random.", "POLICY"
    )
    reward_range: Sequence[float] | None = option(
        None, "The ratings' scale: as remembered, or 0 to 1.", count=2, metavar="WORST BEST"
    )
    journal: str | None = option(
        None,
        "A PostgreSQL database, through which several servers share the log; remembered.",
        metavar="URL",
        affects_result=False,
    )
    timeout: Positive = option(
        20.0, "The seconds that a request waits for a chat server.", affects_result=False
    )
    host: str = option(
        "127.0.0.1",
        "Listen here. Any but a loopback address needs CFL_TOKEN.",
        affects_result=False,
    )
    port: Annotated[int, Ge(0), Le(65_535)] = option(
        8000, "The port to listen on; 0 takes a free one.", affects_result=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_calls:
            raise CflError("--max-calls ends a job, and a server has no end. Leave it out.")
        if self.memory and self.out is None:
            raise CflError("--memory learns from the log. Name one with --out DIR.")
        if not self.memory and (flags := self.changed_flags("memory_by", "examples")):
            raise CflError(f"{flags[0]} goes with --memory.")


class ExportSettings(OutputFields):
    """Write a learned network in a form that runs without cfl."""

    EVERYDAY = ("model", "format", "out")
    model: Location = path(REQUIRED, "A saved model.", "MODEL", positional=True)
    format: Literal["transformers", "ctranslate2", "peft"] = option(
        "transformers", "A whole model, the same in int8 for CTranslate2, or the adapter alone."
    )
