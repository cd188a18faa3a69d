"""Lists and objects inside a text, as JSON or as Python prints them. No code is run."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

# NumPy puts a line break in place of the comma between an array's objects.
ARRAY_GAP = re.compile(r"\}\n\s*\{")
NULLS = ("nan", "null")


def parse_literal(text: str) -> Any:
    """Give the value that a text spells, or raise ValueError.

    An object such as `HumanMessage(content='Hi')` becomes a dict, with its class under `class`.
    """
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    try:
        return _value(ast.parse(ARRAY_GAP.sub("}, {", text.strip()), mode="eval").body)
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from None


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(ast.Name("array") | ast.Attribute(ast.Name("np")), [content]):
            return _value(content)
        case ast.Call(ast.Name(name), [], keywords):
            return {"class": name} | {keyword.arg: _value(keyword.value) for keyword in keywords}
        case ast.Name(name) if name in NULLS:
            return None
        case None:
            raise ValueError("not a literal")
    return ast.literal_eval(node)
