"""How a model is asked for outputs, and what it is given for one source."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from string import Formatter
from typing import Any

from cfl.errors import CflError
from cfl.records import Input
from cfl.texts import field_text

# These say what the model is asked. The other options say how its answers are searched for.
PROMPTING = (
    "prefix",
    "template",
    "system_prompt",
    "chat_arguments",
    "source_language",
    "target_language",
)
SERVING = ("model", "server", "concurrency")
SOURCE = "source"


@dataclass(frozen=True)
class Prompt:
    text: str
    source_language: str | None = None
    target_language: str | None = None


@dataclass(frozen=True)
class Decoding:
    """Logs and models remember it."""

    prefix: str = ""
    candidates: int = 8
    max_length: int = 256
    """In tokens, the end token included."""
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    engine: str = "auto"
    unk: str = "always"
    """When unknown words are replaced: never, at `test` time only, or `always`."""
    template: str | None = None
    system_prompt: str | None = None
    chat_arguments: Mapping[str, Any] | None = None
    source_language: str | None = None
    target_language: str | None = None
    """Like the template, these two may name an input's fields."""
    field_values: Mapping[str, str] | None = None
    """For inputs that lack them. They belong to the inputs, and so are not remembered."""

    def __post_init__(self) -> None:
        if self.template is not None and SOURCE not in _fields_in(self.template):
            raise CflError("--template must say where the source goes, with {source}.")

    def stored(self) -> dict[str, Any]:
        """Without the unused ones of the options that earlier logs lack, so that keys agree."""
        known = asdict(self).items()
        return {
            k: v for k, v in known if k != "field_values" and (v is not None or k not in PROMPTING)
        }

    def prompt(self, item: Input) -> Prompt:
        if self.field_values:
            own = {name: value for name, value in item.context.items() if value is not None}
            item = replace(item, context={**self.field_values, **own})
        text = item.text if self.template is None else _filled(self.template, item)
        languages = (
            one and _filled(one, item) for one in (self.source_language, self.target_language)
        )
        return Prompt(self.prefix + text, *languages)

    def messages(self, prompt: Prompt) -> list[dict[str, str]]:
        system = [{"role": "system", "content": self.system_prompt}] if self.system_prompt else []
        return [*system, {"role": "user", "content": prompt.text}]

    @property
    def truncates(self) -> bool:
        return self.top_k is not None or (self.top_p is not None and self.top_p < 1)


def _fields_in(template: str) -> list[str]:
    try:
        parts = list(Formatter().parse(template))
    except ValueError:
        parts = [("", "", "", None)]
    if any(name == "" or form or conversion for _, name, form, conversion in parts):
        raise CflError(
            f"{template[:60]!r} has a brace that is no field such as {{source}}. Write a brace "
            "that is text twice: {{ or }}."
        )
    return [name for _, name, _, _ in parts if name is not None]


def _filled(template: str, item: Input) -> str:
    """Not by `str.format`, which would let a stored template reach into objects."""
    values = {**item.context, SOURCE: item.text}
    for name in _fields_in(template):
        if values.get(name) is None:
            raise CflError(
                f"The prompt needs {{{name}}}, which {item.text[:40]!r} lacks. Give --field "
                f"{name}=VALUE, or for a log, import it with --keep {name}."
            )
    return "".join(
        text + ("" if name is None else field_text(values[name]))
        for text, name, _, _ in Formatter().parse(template)
    )


def refuse_options(names: Iterable[str], model: str) -> None:
    for name in names:
        flag = "--" + name.replace("_", "-").removesuffix("s")
        remedy = (
            "Instruct it with --prefix or --template." if name in PROMPTING else "Leave it out."
        )
        raise CflError(f"{flag} does not apply to {model}. {remedy}")
