"""Groups of fields that several commands' settings inherit."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from cfl.errors import CflError
from cfl.policies.protocols import PolicyLike
from cfl.records import Location, ServerAddress
from cfl.rewards.protocol import Reward
from cfl.settings.fields import (
    REQUIRED,
    Count,
    Heading,
    Natural,
    NonNegative,
    Positive,
    Settings,
    column,
    one_or_more,
    option,
    path,
    repeated,
)

Device = Literal["auto", "cpu", "cuda", "mps"]
Family = Literal["gibbs", "neural", "gru"]
Mode = Literal["deterministic", "stochastic"]
Tokenizer = Literal[
    "13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab",
    "spm", "flores101", "flores200", "spBLEU-1K",
]  # fmt: skip
POLICY_HELP = (
    "A hub name, a Hugging Face folder, a saved model, a log (the policy that wrote it), an "
    "engines file, or a chat server's URL with --model."
)
BASELINE_HELP = "Compare with this policy, engine or file of outputs, and not with what runs today."
NBEST_HELP = "The sources' n-best lists: a file of Moses, Marian or cdec, or a log of them."
SOURCE_HELP = "Source texts, one a line."
REFERENCE_HELP = "References, line by line with the sources. Repeat it for several."


class OutputFields(Settings):
    out: Location = path(
        REQUIRED, "A new or empty folder for the result.", "DIR", affects_result=False
    )


class SeedFields(Settings):
    HEADING = Heading.RUNNING
    seed: Natural = option(0, "Seeds every random choice.")


class DeviceFields(Settings):
    HEADING = Heading.RUNNING
    device: Device = option("auto", "auto takes a CUDA GPU if there is one.", affects_result=False)


class PromptFields(Settings):
    HEADING = Heading.PROMPT
    prefix: str | None = option(None, "Text put before each source. Logs and models remember it.")
    template: str | None = option(
        None, "The prompt around each source, such as 'Translate into {language}: {source}'."
    )
    field_values: Sequence[str] = repeated(
        "A value for the template, where a source has none in a kept column.",
        "NAME=VALUE",
        flag="--field",
    )
    system_prompt: str | None = option(None, "For a chat model. Remembered like the prefix.")
    chat_arguments: Sequence[str] = repeated(
        "An argument of the chat template, such as enable_thinking=false.",
        "NAME=VALUE",
        flag="--chat-argument",
    )
    source_language: str | None = option(
        None, "For a multilingual model: its own code, or one such as de.", metavar="CODE"
    )
    target_language: str | None = option(
        None, "The same for the outputs. Either may be a field: {language}.", metavar="CODE"
    )


class ChatServerFields(Settings):
    HEADING = Heading.CHAT_SERVER
    model: str | None = option(None, "The model to ask a chat server for.", metavar="NAME")
    server: str | None = option(
        None, "The chat server's address, in place of a remembered one.", metavar="URL"
    )
    concurrency: Annotated[int, Ge(1), Le(256)] | None = option(
        None,
        "The most requests to the server at once; by default 8, or 64 in serve.",
        affects_result=False,
    )
    max_calls: Count | None = option(
        None,
        "Stop after so many calls to chat servers, with the answers kept.",
        affects_result=False,
    )
    request_fields: Sequence[str] = repeated(
        "A further field of each request, such as reasoning_effort=low; null leaves one out.",
        "NAME=VALUE",
        flag="--request-field",
    )


class DecodingFields(ChatServerFields, PromptFields, DeviceFields):
    HEADING = Heading.DECODING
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model:
            for name in ("policy", "policies", "baseline"):
                if hasattr(self, name):
                    object.__setattr__(self, name, _urls_as_servers(getattr(self, name)))

    @property
    def decoding(self) -> dict[str, Any]:
        """The decoding options that the user gave. The policy remembers the others."""
        names = {setting.name for setting in fields(SamplingFields)} - {"device", "max_calls"}
        options = {
            name: value
            for name, value in vars(self).items()
            if name in names and value not in (None, ())
        }
        if self.field_values:
            options["field_values"] = _named_values(self.field_values, "--field")
        for name in options.keys() & {"chat_arguments", "request_fields"}:
            texts = _named_values(options[name], self.changed_flags(name)[0])
            options[name] = {key: _json_or_text(text) for key, text in texts.items()}
        return options


def _urls_as_servers(policy: Any) -> Any:
    """With --model, a URL names a chat server, and not a folder to download."""
    if isinstance(policy, tuple):
        return tuple(map(_urls_as_servers, policy))
    is_url = isinstance(policy, str) and policy.lower().startswith(("http://", "https://"))
    return ServerAddress(policy) if is_url else policy


def _json_or_text(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text.lower() if text in ("True", "False") else text)
    return text


def _named_values(texts: Sequence[str], flag: str) -> dict[str, str]:
    values = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not name or not equals or name in values:
            raise CflError(f"Each {flag} takes NAME=VALUE, with a name of its own.")
        values[name] = value
    return values


class PrecisionFields(Settings):
    HEADING = Heading.RUNNING
    mixed_precision: bool = option(
        False, "Run a network in bfloat16 where the device has it: faster, and less exact."
    )


class SamplingFields(DecodingFields):
    HEADING = Heading.SAMPLING
    temperature: Positive | None = option(
        None, "Divides the logits of a network or a server that samples; remembered."
    )


class WorkerFields(Settings):
    HEADING = Heading.RUNNING
    workers: Annotated[int, Ge(1), Le(1024)] | None = option(
        None, "Work on a local Dask cluster of this size.", affects_result=False
    )
    scheduler: str | None = option(
        None,
        "Work on the Dask cluster with this scheduler.",
        metavar="ADDRESS",
        affects_result=False,
    )


class ScoringFields(Settings):
    HEADING = Heading.SCORING
    tokenize: Tokenizer | None = option(
        None, "sacrebleu's tokeniser for BLEU and gGLEU: 13a, or zh or char by script."
    )


class RatingMetricFields(ScoringFields):
    HEADING = Heading.SIMULATION
    metric: Literal["bleu", "chrf", "ggleu"] = option(
        "bleu", "The sentence score that stands for a rating."
    )


class SimulatedRatingFields(RatingMetricFields, SeedFields):
    HEADING = Heading.SIMULATION
    noise: NonNegative = option(0.0, "The standard deviation of an error added to each rating.")
    stars: Annotated[int, Ge(2)] | None = option(
        None, "Round ratings to a scale of this many steps."
    )


class CorpusFields(Settings):
    HEADING = Heading.INPUT
    policy: PolicyLike | None = path(None, POLICY_HELP, "POLICY")
    source: Location | None = path(None, SOURCE_HELP)
    reference: Location | Sequence[Location] | None = one_or_more(None, REFERENCE_HELP)
    nbest: Location | None = path(None, NBEST_HELP)
    alpha: Positive | None = option(
        None,
        "The Gibbs policy's sharpness; by default chosen from the scores.",
        heading=Heading.SAMPLING,
    )


class TrainingFields(PrecisionFields, SeedFields, DecodingFields):
    HEADING = Heading.TRAINING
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
    epochs: Positive | None = option(None, "How many passes over the data to make at most.")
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


class LogInputFields(Settings):
    HEADING = Heading.INPUT
    logs: Location | Sequence[Location] = path(
        REQUIRED, "One log or several.", "LOG...", many=True, positional=True
    )
    where: Sequence[str] = repeated(
        "Use only rows such as lang=de or cfl_time>=2026-01-01.", "CONDITION"
    )


class VerdictFields(Settings):
    HEADING = Heading.VERDICT
    cluster: str | None = column(
        "The kept column whose rows belong together, or none; by default read from the log."
    )
    sequential: bool | None = option(
        None, "Whether the verdict must hold however often you look; by default if the log grows."
    )


class RewardModelFields(Settings):
    HEADING = Heading.REWARD_MODEL
    dm: Location | Reward | None = path(
        None, "A reward model from fit-dm; by default one is fitted.", "DIR"
    )


class EngineOutputFields(Settings):
    HEADING = Heading.INPUT
    systems: Sequence[str | tuple[str, Location]] = repeated(
        "An engine's name and its outputs, line by line with the sources.",
        "NAME=FILE",
        flag="--system",
        in_memory="texts",
    )


class GlossaryFields(Settings):
    HEADING = Heading.MEMORY
    glossary: Location | None = option(
        None,
        "Terms for the prompts and the outputs: a table or TBX. Logs and models remember them.",
        metavar="FILE",
        in_memory="table",
    )


class MemoryFields(GlossaryFields):
    HEADING = Heading.MEMORY
    memory_by: str | None = column("Keep the corrections of each value apart; remembered.")
    examples: Annotated[int, Ge(0), Le(20)] | None = option(
        None,
        "Earlier translations in a chat model's prompt; by default 3, where a memory has them.",
    )


class EncoderFields(Settings):
    HEADING = Heading.REWARD_MODEL
    encoder: Location | None = path(
        None,
        "A pretrained multilingual encoder, with which the reward model reads the texts.",
        "NAME",
    )
