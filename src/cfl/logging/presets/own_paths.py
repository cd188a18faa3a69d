"""Exports that a user reads by paths of their own, where a fixed place would mislead."""

import re
from collections.abc import Sequence
from typing import Any

from cfl.logging.presets.label_studio import is_skipped
from cfl.logging.presets.open_webui import rated_branch
from cfl.logging.presets.protocol import nested, objects_in
from cfl.logging.readers import json_objects
from cfl.logging.readers.protocol import Cells, Dialect
from cfl.records import Location

SUFFIXES = ()
SNAPSHOT_MESSAGES = re.compile(r"snapshot\.chat\.chat\.messages\b")
FIRST_RESULT = re.compile(r"annotations\[0\]\.result\[0\]\.value\.(\w+)")


def applies(names: Sequence[str]) -> bool:
    """Say whether these paths lead into Open WebUI's snapshots or Label Studio's results."""
    return any(SNAPSHOT_MESSAGES.match(name) or FIRST_RESULT.match(name) for name in names)


def read(path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
    """Read JSON, with the rated branch as a chat's messages and the named control as the first."""
    keys = [match[1] for match in map(FIRST_RESULT.match, names) if match]
    numbered, unit = json_objects.objects(path, dialect)
    arranged = ((number, _arranged(record, keys)) for number, record in numbered)
    return Cells(json_objects.select_keys(arranged, path, unit, names), unit)


def _arranged(record: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    chat = nested(record, "snapshot", "chat", "chat")
    message_id = nested(record, "meta", "message_id")
    if message_id and nested(chat, "history", "messages"):
        chat["messages"] = rated_branch(chat, message_id)
    if keys and "annotations" in record:
        annotations = [one for one in objects_in(record["annotations"]) if not is_skipped(one)]
        for annotation in annotations:
            # Results stand in the order in which the rater clicked.
            results = objects_in(annotation.get("result"))
            results.sort(key=lambda result: nested(result, "value", keys[0]) is None)
            annotation["result"] = results
        record["annotations"] = annotations
    return record
