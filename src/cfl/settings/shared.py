"""Groups of settings that several commands have."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from cfl.errors import CflError
from cfl.policies.protocols import PolicyLike
from cfl.records import Location, ServerAddress
from cfl.rewards.protocol import Reward
from cfl.settings.fields import (
    REQUIRED,
    Count,
    Natural,
    NonNegative,
    Positive,
    Settings,
    column,
    conditions,
    one_or_more,
    option,
    path,
)

Device = Literal["auto", "cpu", "cuda", "mps"]
Family = Literal["gibbs", "neural", "gru"]
Mode = Literal["deterministic", "stochastic"]
POLICY_HELP = (
    "A hub name, a Hugging Face folder, a saved model, a log (the policy that wrote it), or a "
    "chat server's URL with --model."
)
BASELINE_HELP = "Compare with this policy, engine or file of outputs, and not with what runs today."
NBEST_HELP = "The sources' n-best lists: a file of Moses, Marian or cdec, or a log of them."
SOURCE_HELP = "Source texts, one a line."
REFERENCE_HELP = "References, line by line with the sources. Repeat it for several."


@dataclass(frozen=True, kw_only=True)
class Writes(Settings):
    out: Location = path(
        REQUIRED, "A new or empty folder for the result.", "DIR", affects_result=False
    )


@dataclass(frozen=True, kw_only=True)
class Seeded(Settings):
    seed: Natural = option(0, "Seeds every random choice.")


@dataclass(frozen=True, kw_only=True)
class Computes(Settings):
    device: Device = option("auto", "auto takes a CUDA GPU if there is one.", affects_result=False)


@dataclass(frozen=True, kw_only=True)
class Decodes(Computes):
    prefix: str | None = option(None, "Text put before each source. Logs and models remember it.")
    template: str | None = option(
        None, "The prompt around each source, such as 'Translate into {language}: {source}'."
    )
    field_values: Sequence[str] = option(
        (),
        "A value for the template, where a source has none in a kept column. Repeat it.",
        many=True,
        flag="--field",
        metavar="NAME=VALUE",
    )
    system_prompt: str | None = option(None, "For a chat model. Remembered like the prefix.")
    chat_arguments: Sequence[str] = option(
        (),
        "An argument of the chat template, such as enable_thinking=false. Repeat it.",
        many=True,
        flag="--chat-argument",
        metavar="NAME=VALUE",
    )
    source_language: str | None = option(
        None, "For a multilingual model: its own code, or one such as de.", metavar="CODE"
    )
    target_language: str | None = option(
        None, "Likewise. Either may be a field, such as {language}.", metavar="CODE"
    )
    model: str | None = option(None, "The model to ask a chat server for.", metavar="NAME")
    server: str | None = option(
        None, "The chat server's address, in place of a remembered one.", metavar="URL"
    )
    concurrency: Annotated[int, Ge(1), Le(256)] | None = option(
        None,
        "The most requests to the server at once; by default 8, or 64 in serve.",
        affects_result=False,
    )
    candidates: Annotated[int, Ge(1), Le(1000)] | None = option(
        None, "The beam's width and the list's length: as remembered, or 8."
    )
    max_length: Annotated[int, Ge(1), Le(65_536)] | None = option(
        None, "The most tokens in an output: as remembered, or 256."
    )
    engine: Literal["auto", "int8", "torch"] | None = option(
        None, "auto searches with CTranslate2 where it can; int8 is faster, and a little worse."
    )
    unk: Literal["never", "test", "always"] | None = option(
        None, "When a word GRU replaces <unk>: as remembered, or always."
    )

    @property
    def decoding(self) -> dict[str, Any]:
        """The decoding options that the user gave. The policy remembers the others."""
        names = [*(item.name for item in fields(Decodes) if item.name != "device"), "temperature"]
        given = {k: v for k, v in vars(self).items() if k in names and v not in (None, ())}
        if self.field_values:
            given["field_values"] = named_values(self.field_values, "--field")
        if self.chat_arguments:
            texts = named_values(self.chat_arguments, "--chat-argument")
            given["chat_arguments"] = {name: _as_json(text) for name, text in texts.items()}
        return given

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (
            {"policy", "policies", "baseline"}.intersection(vars(self)) if self.model else ()
        ):
            given = getattr(self, name)
            marked = (
                tuple(map(_as_address, given)) if isinstance(given, tuple) else _as_address(given)
            )
            object.__setattr__(self, name, marked)


def _as_address(policy: Any) -> Any:
    is_url = isinstance(policy, str) and policy.lower().startswith(("http://", "https://"))
    return ServerAddress(policy) if is_url else policy


def _as_json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text.lower() if text in ("True", "False") else text)
    return text


def named_values(texts: Sequence[str], flag: str) -> dict[str, str]:
    values = dict(text.partition("=")[::2] for text in texts if "=" in text[1:])
    if len(values) < len(texts):
        raise CflError(f"Each {flag} takes NAME=VALUE, with a name of its own.")
    return values


@dataclass(frozen=True, kw_only=True)
class Mixes(Settings):
    mixed_precision: bool = option(
        False, "Run a network in bfloat16 where the device has it: faster, and less exact."
    )


@dataclass(frozen=True, kw_only=True)
class Samples(Decodes):
    temperature: Positive | None = option(
        None, "Divides the logits of a network or a server that samples; remembered."
    )


@dataclass(frozen=True, kw_only=True)
class Distributes(Settings):
    workers: Annotated[int, Ge(1), Le(1024)] | None = option(
        None, "Work on a local Dask cluster of this size.", affects_result=False
    )
    scheduler: str | None = option(
        None, "Or on the cluster with this scheduler.", metavar="ADDRESS", affects_result=False
    )


@dataclass(frozen=True, kw_only=True)
class Scores(Settings):
    tokenize: (
        Literal[
            "13a",
            "intl",
            "zh",
            "char",
            "none",
            "ja-mecab",
            "ko-mecab",
            "spm",
            "flores101",
            "flores200",
            "spBLEU-1K",
        ]
        | None
    ) = option(None, "sacrebleu's tokeniser for BLEU and gGLEU: 13a, or zh or char by script.")


@dataclass(frozen=True, kw_only=True)
class Simulates(Scores):
    metric: Literal["bleu", "chrf", "ggleu"] = option(
        "bleu", "The sentence score that stands for a rating."
    )


@dataclass(frozen=True, kw_only=True)
class Rates(Simulates, Seeded):
    noise: NonNegative = option(0.0, "The standard deviation of an error added to each rating.")
    stars: Annotated[int, Ge(2)] | None = option(
        None, "Round ratings to a scale of this many steps."
    )


@dataclass(frozen=True, kw_only=True)
class ReadsCorpus(Settings):
    policy: PolicyLike | None = path(None, POLICY_HELP, "POLICY")
    source: Location | None = path(None, SOURCE_HELP)
    reference: Location | Sequence[Location] | None = one_or_more(None, REFERENCE_HELP)
    nbest: Location | None = path(None, NBEST_HELP)
    alpha: Positive | None = option(
        None, "The Gibbs policy's sharpness; by default chosen from the scores."
    )


@dataclass(frozen=True, kw_only=True)
class Optimises(Mixes, Seeded, Decodes):
    family: Family | None = option(
        None, "What learns: a reranker of the lists, or the network itself."
    )
    lora_rank: Natural | None = option(
        None, "The rank of a network's adapter, by default 16; 0 tunes every weight."
    )
    batch_tokens: Count | None = option(
        None, "Tokens in one forward pass; lower it to save memory."
    )
    steps: Count | None = option(None, "How many updates to make at most.")
    epochs: Positive | None = option(None, "The same, as passes over the data.")
    learning_rate: Positive | None = option(None, "Adam's step size.")
    batch_size: Count | None = option(None, "Rows in each update.")
    valid_source: Location | None = path(None, "Choose the iterate by BLEU on these sources.")
    valid_reference: Location | Sequence[Location] | None = one_or_more(
        None, "The references of --valid-source."
    )
    valid_nbest: Location | None = path(None, "The n-best lists of --valid-source.")
    checkpoint_seconds: NonNegative = option(
        60.0, "How often to store the state that a rerun resumes from.", affects_result=False
    )


@dataclass(frozen=True, kw_only=True)
class ReadsLogs(Settings):
    logs: Location | Sequence[Location] = path(
        REQUIRED, "Logs.", "LOG...", many=True, positional=True
    )
    where: Sequence[str] = conditions("Use only rows such as lang=de or cfl_time>=2026-01-01.")


@dataclass(frozen=True, kw_only=True)
class Assumes(Settings):
    cluster: str | None = column(
        "The kept column whose rows belong together, or none; by default read from the log."
    )
    sequential: bool | None = option(
        None, "Whether the verdict must hold however often you look; by default if the log grows."
    )


@dataclass(frozen=True, kw_only=True)
class PredictsRewards(Settings):
    dm: Location | Reward | None = path(
        None, "A reward model from fit-dm; by default one is fitted.", "DIR"
    )


@dataclass(frozen=True, kw_only=True)
class ReadsSystems(Settings):
    systems: Sequence[str | tuple[str, Location]] = option(
        (),
        "An engine's name and its outputs, line by line with the sources. Repeat it.",
        many=True,
        flag="--system",
        metavar="NAME=FILE",
        holds="texts",
    )


@dataclass(frozen=True, kw_only=True)
class Encodes(Settings):
    encoder: Location | None = path(
        None,
        "A pretrained multilingual encoder, with which the reward model reads the texts.",
        "NAME",
    )
