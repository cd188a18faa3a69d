"""Checking a user's values against type annotations, with pydantic, in cfl's own words."""

import inspect
import os
import reprlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import is_dataclass
from functools import cache, wraps
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ParamSpec,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from cfl.errors import CflError

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
# By the type of pydantic's error.
DEMANDS = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "finite",
    "string_type": "text",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a table",
    "greater_than": "above {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "less_than_equal": "at most {le:g}",
    "literal_error": "one of {expected}",
}


def alternatives(annotation: Any) -> list[Any]:
    """List the plain types that an annotation admits, alone or in a sequence, without None."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return alternatives(arguments[0])
    if origin in (Union, UnionType, Sequence):
        kinds = (kind for argument in arguments for kind in alternatives(argument))
        return list(dict.fromkeys(kinds))
    return [] if annotation is NoneType else [annotation]


def admits_paths(annotation: Any) -> bool:
    return os.PathLike[str] in alternatives(annotation)


def check(value: Any, annotation: Any, label: str) -> None:
    """Raise a CflError, which calls the value `label`, unless it fits the annotation."""
    if isinstance(annotation, type) and is_dataclass(annotation):
        # Its fields were checked when it was made.
        if not isinstance(value, annotation):
            raise CflError(f"{label} must be {_noun(annotation)}, not {reprlib.repr(value)}.")
        return
    # Importing pydantic would double the time of `--help`.
    from pydantic import ValidationError

    try:
        _strict_adapter(annotation).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] in DEMANDS and not admits_paths(annotation):
            demand = DEMANDS[fault["type"]].format(**fault.get("ctx", {}))
        else:
            nouns = [_noun(kind) for kind in alternatives(annotation) if kind is not str]
            demand = " or ".join(nouns) or "a list of texts"
        raise CflError(f"{label} must be {demand}, not {reprlib.repr(fault['input'])}.") from None


def checks_arguments(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Decorate a public function, so that an argument of the wrong type raises a CflError."""

    @wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        hints = get_type_hints(function)
        for name, value in inspect.signature(function).bind(*args, **kwargs).arguments.items():
            if name in hints:
                check(value, hints[name], name)
        return function(*args, **kwargs)

    return checked


def check_records(records: Iterable[Any], kind: type, label: str) -> None:
    """Refuse bare texts in place of records of this kind. It is quick enough for long lists."""
    if not isinstance(records, Iterable) or not all(hasattr(record, "text") for record in records):
        raise CflError(
            f"{label} must be a list of cfl.{kind.__name__}, not {reprlib.repr(records)}."
        )


@cache
def _strict_adapter(annotation: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)
    return TypeAdapter(annotation, config=config)


def _noun(kind: Any) -> str:
    return "a path" if kind == os.PathLike[str] else f"a cfl.{kind.__name__}"


def parse(stored: Any, kind: type[Returned]) -> Returned:
    """Build a dataclass of this kind, and any dataclasses within it, from its JSON values."""
    return _parser(cast(Any, kind))(stored)


@cache
def _parser(kind: Any) -> Callable[[Any], Any]:
    from pydantic import TypeAdapter

    return TypeAdapter(kind).validate_python
