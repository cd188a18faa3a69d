"""Settings fields that carry their help, for Python and the command line alike.

A field's annotation says which values it takes.
"""

import inspect
import os
import shlex
from collections.abc import Mapping, Sized
from dataclasses import MISSING, Field, dataclass, field, fields
from enum import StrEnum
from numbers import Integral, Real
from pathlib import Path
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    TypeVar,
    cast,
    dataclass_transform,
    get_type_hints,
)

from annotated_types import Ge, Gt, Le

from cfl.checks import admits_paths, check
from cfl.errors import CflError, without_secrets
from cfl.storage.in_memory import InMemoryTexts, in_memory, names_files
from cfl.storage.text_files import iter_lines

Dataclass = TypeVar("Dataclass")
REQUIRED: Any = MISSING
Count = Annotated[int, Ge(1)]
Natural = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Share = Annotated[float, Gt(0), Le(1)]
Chance = Annotated[float, Ge(0), Le(1)]


class Heading(StrEnum):
    """The groups in which `--help` lists the options, in this order."""

    EVERYDAY = "Everyday options"
    INPUT = "Input"
    TARGET = "What to judge, in place of --policy"
    RATINGS = "Ratings"
    OTHER_FEEDBACK = "Corrections, marks and preferences"
    ENGINES = "Engines and candidates"
    FILE_FORMAT = "File format"
    SERVING = "Serving"
    MEMORY = "Memory and glossary"
    VERDICT = "Verdict"
    REWARD_MODEL = "Reward model"
    OBJECTIVE = "Objective"
    TRAINING = "Training"
    NEW_GRU = "A new GRU"
    SAMPLING = "Sampling"
    SIMULATION = "Simulated feedback"
    SCORING = "Scoring against references"
    DECODING = "Decoding"
    PROMPT = "Prompt"
    CHAT_SERVER = "Chat server"
    RUNNING = "Running"
    OTHER = "Other options"


@dataclass(frozen=True)
class Option:
    """What a field says of itself, besides its type and its default."""

    help: str
    heading: Heading | None = None
    """By default, the HEADING of the class that declares the field."""
    many: bool = False
    unwraps_single: bool = False
    """With `many`: a single value stays as it is, and does not become a tuple of one."""
    count: int = 1
    """How many values follow the flag."""
    positional: bool = False
    flag: str | None = None
    metavar: str | None = None
    affects_result: bool = True
    python_only: bool = False
    in_memory: Literal["texts", "table"] | None = None
    """What Python may give in place of a file."""


def option(default: Any, help: str, **details: Any) -> Any:
    """Declare a settings field. `details` are the further fields of `Option`."""
    return field(default=default, metadata={"option": Option(help, **details)})


def path(default: Any, help: str, metavar: str = "FILE", **details: Any) -> Any:
    """Declare a field that names a file or a folder. Python may give a FILE as a list of texts."""
    if metavar == "FILE":
        details["in_memory"] = "texts"
    return option(default, help, metavar=metavar, **details)


def one_or_more(default: Any, help: str, metavar: str = "FILE") -> Any:
    return path(default, help, metavar, many=True, unwraps_single=True)


def repeated(help: str, metavar: str, **details: Any) -> Any:
    return option((), f"{help} Repeat it.", many=True, metavar=metavar, **details)


def chance(default: float, help: str) -> Any:
    return option(default, help, metavar="SHARE")


def column(help: str) -> Any:
    return option(None, help, metavar="COLUMN")


def option_of(setting: Field[Any]) -> Option:
    return setting.metadata["option"]


def flag_of(setting: Field[Any]) -> str:
    return option_of(setting).flag or "--" + setting.name.replace("_", "-")


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each subclass becomes a frozen dataclass, which checks its fields when it is made.

    Where several values may be given, one stands for a list of one.
    """

    HEADING: ClassVar[Heading]
    """Where `--help` lists the fields that this very class declares."""
    EVERYDAY: ClassVar[tuple[str, ...]] = ()
    """The fields that a command's `--help` lists first, whatever their heading."""
    GIVES_VERDICT: ClassVar[bool] = False
    """Whether the command takes `--exit-code`."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for name, value in self.checked(vars(self)).items():
            object.__setattr__(self, name, value)

    @classmethod
    def annotations(cls) -> dict[str, Any]:
        return get_type_hints(cls, include_extras=True)

    @classmethod
    def heading_of(cls, setting: Field[Any]) -> Heading:
        """Say under which heading this command's `--help` lists a field."""
        if setting.name in cls.EVERYDAY:
            return Heading.EVERYDAY
        owner = next(base for base in cls.__mro__ if setting.name in inspect.get_annotations(base))
        return option_of(setting).heading or vars(owner).get("HEADING", Heading.OTHER)

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Check the values of some of the fields, and return them in normal form."""
        annotations, values = cls.annotations(), dict(values)
        for name in values.keys() & {"reference", "valid_reference"}:
            sources = values.get(name.replace("reference", "source"))
            values[name] = _references_beside(sources, values[name], name)
        return {
            name: _checked_value(cls.__dataclass_fields__[name], annotations[name], value)
            for name, value in values.items()
        }

    def as_json(self) -> dict[str, Any]:
        """Return the settings that decide the result, as JSON values that hold no password."""
        annotations = self.annotations()
        names = [setting.name for setting in fields(self) if option_of(setting).affects_result]
        return {
            name: _json_value(getattr(self, name), admits_paths(annotations[name]))
            for name in names
        }

    def changed_flags(self, *names: str) -> list[str]:
        """Return the flags of the named fields, or of all, that differ from their defaults."""
        return [
            flag_of(setting)
            for setting in fields(self)
            if (setting.name in names or not names)
            and setting.default is not MISSING
            and getattr(self, setting.name) != setting.default
        ]

    def job(self, command: str, *inputs: str | None) -> dict[str, Any]:
        """Return what tells one run from another: these settings, and the inputs' fingerprints."""
        return {"command": command, **self.as_json(), "inputs": list(inputs)}

    def command_line(self, command: str, home: Path) -> str:
        """Spell out the command that these settings stand for, to be run in the folder `home`."""
        arguments, options = [], []
        for setting in fields(self):
            details, value = option_of(setting), getattr(self, setting.name)
            if value == setting.default:
                continue
            values = value if details.many and isinstance(value, tuple) else [value]
            for item in values:
                word = str(item.relative_to(home) if isinstance(item, Path) else item)
                if details.positional:
                    arguments.append(word)
                else:
                    options += [flag_of(setting), word]
        return shlex.join(["cfl", command, *arguments, *options])

    def fill(self, kind: type[Dataclass]) -> Dataclass:
        """Fill a lower layer's dataclass from the settings that have its fields' names."""
        names = {wanted.name for wanted in fields(cast(Any, kind))}
        return kind(**{name: value for name, value in vars(self).items() if name in names})


def _references_beside(sources: Any, references: Any, name: str) -> Any:
    """With as many strings as sources, they are texts, even if files have those names."""
    is_list = isinstance(references, list) and all(isinstance(one, str) for one in references)
    if not (is_list and isinstance(sources, Sized) and not isinstance(sources, str)):
        return references
    if not references or len(references) != len(sources):
        return references
    are_files = all(map(os.path.isfile, references))
    if are_files and all(len(list(iter_lines(file))) == len(sources) for file in references):
        raise CflError(
            f"The strings given as {name} could be texts or files. Give files as pathlib.Path, "
            "or texts as a list within a list."
        )
    return InMemoryTexts(references, name)


def _checked_value(setting: Field[Any], annotation: Any, value: Any) -> Any:
    details = option_of(setting)
    label = setting.name if details.positional else flag_of(setting)
    items = _items_of(value, details, setting.name)
    if setting.default is MISSING and (value is None or not items):
        raise CflError(f"{label} is required.")
    if value is None and setting.default is None:
        return None
    if not details.many and len(items) != details.count:
        raise CflError(f"{label} takes {details.count} value(s), not {value!r}.")
    if details.unwraps_single and len(items) < 2:
        value = items[0] if items else None
    elif details.many or details.count > 1:
        value = items
    else:
        value = items[0]
    check(value, annotation, label)
    if admits_paths(annotation) and "" in items:
        raise CflError(f"{label} is empty.")
    return value


def _items_of(value: Any, details: Option, name: str) -> tuple[Any, ...]:
    """The one or several things that a value holds. A list of texts for a file is one thing."""
    items = value if isinstance(value, list | tuple) else [value]
    if not details.in_memory:
        return tuple(map(_python_number, items))
    if isinstance(value, Mapping):
        items = list(value.items())
    elif _is_list_of_texts(value, details):
        items = [value]

    def as_file(item: Any) -> Any:
        return in_memory(item, role=name, as_table=details.in_memory == "table")

    # A pair is an engine's name with its outputs.
    return tuple(
        (item[0], as_file(item[1])) if isinstance(item, tuple) and len(item) == 2 else as_file(item)
        for item in items
    )


def _is_list_of_texts(value: Any, details: Option) -> bool:
    """Only where several files may be given can a list of strings be their names."""
    if not (isinstance(value, list) and any(isinstance(item, str) for item in value)):
        return False
    return not details.many or (details.unwraps_single and not names_files(value))


def _python_number(value: Any) -> Any:
    """NumPy's numbers count as Python's."""
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    return value


def _json_value(value: Any, is_location: bool) -> Any:
    if isinstance(value, tuple):
        return [_json_value(item, is_location) for item in value]
    if isinstance(value, os.PathLike) or (is_location and isinstance(value, str)):
        return without_secrets(os.fspath(value))
    if value is None or isinstance(value, str | int | float):
        return value
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"
