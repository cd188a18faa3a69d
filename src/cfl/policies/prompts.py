"""The prompt stage, and the options that say how a decoder is asked and searched."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from string import Formatter
from typing import Any

from cfl.errors import CflError
from cfl.policies.stages import Prompter
from cfl.records import ASSISTANT, SYSTEM, USER, Input, Prompt, Turn
from cfl.texts import field_text

# These say what the model is asked. The other options say how its answers are searched for.
PROMPTING = (
    "prefix",
    "template",
    "system_prompt",
    "chat_arguments",
    "request_fields",
    "source_language",
    "target_language",
)
SERVING = ("model", "server", "concurrency", "request_fields")
# cfl itself decides these.
OWN_REQUEST_FIELDS = ("model", "messages", "n", "stream")
SOURCE = "source"


@dataclass(frozen=True)
class Decoding:
    """A decoder's options. Logs and models remember them."""

    prefix: str = ""
    candidates: int = 8
    max_length: int = 256
    """In tokens, the end token included."""
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    engine: str = "auto"
    """The search backend, under the name of its flag."""
    unk: str = "always"
    """When unknown words are replaced: never, at `test` time only, or `always`."""
    template: str | None = None
    system_prompt: str | None = None
    chat_arguments: Mapping[str, Any] | None = None
    request_fields: Mapping[str, Any] | None = None
    """Further fields of each request to a chat server. None as a value leaves a field out."""
    source_language: str | None = None
    target_language: str | None = None
    """Like the template, the two languages may name an input's fields."""
    field_values: Mapping[str, str] | None = None
    """For inputs that lack them. They belong to the inputs, and so are not remembered."""

    def __post_init__(self) -> None:
        if self.template is not None and SOURCE not in _fields_in(self.template):
            raise CflError("--template must say where the source goes, with {source}.")
        for name in set(OWN_REQUEST_FIELDS).intersection(self.request_fields or ()):
            raise CflError(f"--request-field cannot set {name}, which cfl decides.")

    def stored(self) -> dict[str, Any]:
        """The options to remember. Unused prompt options are left out, as older logs lack them."""
        options = asdict(self)
        del options["field_values"]
        return {k: v for k, v in options.items() if v is not None or k not in PROMPTING}

    @property
    def truncates(self) -> bool:
        return self.top_k is not None or (self.top_p is not None and self.top_p < 1)


@dataclass(frozen=True)
class Template(Prompter):
    """Every decoder's first prompter: the prefix, template, system prompt and languages."""

    options: Decoding

    def prompt(self, inputs: Sequence[Input], prompts: Sequence[Prompt]) -> list[Prompt]:
        return [self._fill(item, prompt) for item, prompt in zip(inputs, prompts, strict=True)]

    def _fill(self, item: Input, prompt: Prompt) -> Prompt:
        options = self.options
        values: dict[str, Any] = dict(options.field_values or {})
        values |= {name: value for name, value in item.context.items() if value is not None}
        values[SOURCE] = prompt.text
        text = _filled(options.template, values) if options.template else prompt.text
        turns = prompt.earlier_turns
        if options.system_prompt:
            spoken = [turn for turn in turns if turn.role != SYSTEM]
            turns = (Turn(SYSTEM, options.system_prompt), *spoken)
        return Prompt(
            options.prefix + text,
            options.source_language and _filled(options.source_language, values),
            options.target_language and _filled(options.target_language, values),
            turns,
        )


def prompts_for(
    inputs: Sequence[Input], options: Decoding, prompters: Sequence[Prompter], is_chat: bool
) -> Sequence[Prompt]:
    """Give each input's prompt, from the options' template and then each further prompter.

    A model that `is_chat` gets a conversation as turns, and any other as the input's text.
    """
    prompts: Sequence[Prompt] = [
        Prompt(item.turns[-1].text, earlier_turns=tuple(item.turns[:-1]))
        if is_chat and item.turns
        else Prompt(item.text)
        for item in inputs
    ]
    template = Template(options)
    for prompter in [template, *prompters]:
        prompts = prompter.prompt(inputs, prompts)
    pairs = zip(inputs, prompts, strict=True)
    return [_as_turns(item, prompt, template, is_chat) for item, prompt in pairs]


def _as_turns(item: Input, prompt: Prompt, template: Template, is_chat: bool) -> Prompt:
    """Make turns of its examples and instructions. Other models than chat models get neither."""
    if not (prompt.examples or prompt.instructions):
        return prompt
    bare = replace(prompt, examples=(), instructions=())
    if not is_chat:
        return bare
    lines = [text for role, text in prompt.earlier_turns if role == SYSTEM]
    lines += prompt.instructions
    turns = [Turn(SYSTEM, "\n".join(lines))] if lines else []
    for source, output in prompt.examples:
        (question,) = template.prompt([item], [Prompt(source)])
        turns += [Turn(USER, question.text), Turn(ASSISTANT, output)]
    turns += [Turn(role, text) for role, text in prompt.earlier_turns if role != SYSTEM]
    return replace(bare, earlier_turns=tuple(turns))


def _fields_in(template: str) -> list[str]:
    try:
        parts = list(Formatter().parse(template))
        is_sound = not any(name == "" or form or conversion for _, name, form, conversion in parts)
    except ValueError:
        is_sound = False
    if not is_sound:
        raise CflError(
            f"{template[:60]!r} has a brace that is no field such as {{source}}. Write a brace "
            "that is text twice: {{ or }}."
        )
    return [name for _, name, _, _ in parts if name is not None]


def _filled(template: str, values: Mapping[str, Any]) -> str:
    """Not by `str.format`, which would let a stored template reach into objects."""
    for field in _fields_in(template):
        if field not in values:
            raise CflError(
                f"The prompt needs {{{field}}}, which {values[SOURCE][:40]!r} lacks. Give --field "
                f"{field}=VALUE, or for a log, import it with --keep {field}."
            )
    parts = []
    for text, name, _, _ in Formatter().parse(template):
        parts.append(text)
        if name is not None:
            parts.append(field_text(values[name]))
    return "".join(parts)


def decoding_flag(option: str) -> str:
    """The command line's name for a decoding option."""
    is_repeated = option in ("chat_arguments", "request_fields")
    return "--" + (option.removesuffix("s") if is_repeated else option).replace("_", "-")


def refuse_options(names: Iterable[str], model: str) -> None:
    """Raise if any options are named, since they do not apply to this kind of `model`."""
    for name in names:
        remedy = "Leave it out."
        if name in PROMPTING:
            remedy = "Instruct it with --prefix or --template."
        raise CflError(f"{decoding_flag(name)} does not apply to {model}. {remedy}")
