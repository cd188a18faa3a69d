"""Label Studio's tasks with their annotations, as JSON, JSON-MIN or CSV.

An export does not say which of the user's own keys is the source, so that goes by their names.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from cfl.chats.literals import parse_literal
from cfl.logging.presets.protocol import Export, Offer, Record, Row, nested, objects_in, plain_name

LIKELY_COLUMNS = ("id", "annotator", "annotation_id", "lead_time")
SOURCES = ("source", "src", "sourcetext", "original", "prompt", "input", "question", "document")
OUTPUTS = (
    *("translation", "output", "target", "tgt", "targettext", "mt", "machinetranslation"),
    *("hypothesis", "response", "answer", "completion", "summary"),
)
CHATS = ("messages", "chat", "dialogue", "conversation")
PAIRS = (("answer1", "answer2"), ("text1", "text2"), ("pairText1", "pairText2"))
# Any other text field may be a comment.
CORRECTION = re.compile(r"correct|edit|fix|revis|translation|target", re.IGNORECASE)
STARS = (1, 5)


def rows(export: Export) -> Iterator[Row]:
    """Give a row for each annotation, and an unrated one for a task that has none."""
    seen_tasks: set[str] = set()
    for record in export.records:
        if record.has("annotations", "completions"):
            data, annotations = record.get("data"), record.get("annotations", "completions")
            annotations = [one for one in objects_in(annotations) if not is_skipped(one)]
        else:
            data, annotations = _unflattened(record)
        data = data if isinstance(data, dict) else {}
        for annotation in annotations or [{}]:
            task = str(record.get("id") or record.place.number)
            # A task's first annotation takes its id, and so joins a row that was imported unrated.
            id = [task, annotation.get("id", len(seen_tasks))] if task in seen_tasks else [task]
            seen_tasks.add(task)
            rater = annotation.get("completed_by")
            columns = {**record.fields, **data, "id": "|".join(map(str, id))}
            columns["annotator"] = nested(rater, "id") or rater
            offers = [Offer("id", "id"), Offer("rater", "annotator"), *_data_offers(data)]
            if annotation:
                offers += _add_results(columns, data, objects_in(annotation.get("result")))
            yield Row(record.place, columns, offers)


def is_skipped(annotation: Mapping[str, Any]) -> bool:
    return bool(annotation.get("was_cancelled") or annotation.get("skipped"))


def _unflattened(record: Record) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """JSON-MIN and CSV have a row for each annotation, with a column for each control."""
    data, results = {}, []
    for name, cell in record.fields.items():
        values = cell
        if isinstance(cell, str) and cell.startswith("[{"):
            with suppress(ValueError):
                values = parse_literal(cell)
        if any(
            one.keys() & {"rating", "number", "selected", "labels"} for one in objects_in(values)
        ):
            results += [{"from_name": name, "value": value} for value in values]
        elif cell and CORRECTION.search(name) and plain_name(name) not in OUTPUTS:
            results.append({"from_name": name, "value": {"text": [cell]}})
        else:
            data[name] = cell
    rater = record.get("annotator")
    annotation = {"id": record.get("annotation_id"), "completed_by": rater, "result": results}
    return data, [annotation] if rater or results else []


def _data_offers(data: Mapping[str, Any]) -> Iterator[Offer]:
    for key in data:
        name = plain_name(key)
        if name in SOURCES:
            yield Offer("x", key)
        elif name in OUTPUTS or key in [first for first, _ in PAIRS]:
            yield Offer("y", key)
        elif name in CHATS:
            yield from (Offer("x", key, rank=1), Offer("y", key, rank=1))
        elif name in ("system", "engine", "model"):
            yield Offer("system", key)
        elif name == "text":
            has_source = any(plain_name(other) in SOURCES for other in data)
            yield Offer("y" if has_source else "x", key, rank=1)


def _add_results(
    columns: dict[str, Any], data: Mapping[str, Any], results: list[dict[str, Any]]
) -> list[Offer]:
    """Give each control a column of its own name, and return the roles that those can play."""
    offers = [Offer("spans", "spans")]
    columns["spans"] = _spans(results)
    pair = next((pair for pair in PAIRS if data.keys() >= set(pair)), None)
    for result in results:
        name, value = str(result.get("from_name", "rating")), result.get("value")
        if not isinstance(value, dict) or "start" in value:
            continue
        # A field for the edited translation often has the name of the key that fills it.
        name = f"{name} (annotated)" if name in data else name
        if "rating" in value:
            columns[name] = value["rating"] or None
            offers.append(Offer("reward", name, reward_range=STARS))
        elif "number" in value:
            columns[name] = value["number"]
            offers.append(Offer("reward", name))
        elif isinstance(value.get("choices"), list):
            columns[name] = ", ".join(map(str, value["choices"]))
            offers.append(Offer("reward", name, rank=1))
        elif isinstance(value.get("text"), list) and value["text"]:
            columns[name] = value["text"][-1]
            if CORRECTION.search(name):
                offers.append(Offer("correction", name))
        elif pair and value.get("selected") in ("left", "right"):
            first, second = pair if value["selected"] == "left" else reversed(pair)
            columns |= {"chosen": data[first], "rejected": data[second]}
            offers += [Offer("chosen", "chosen"), Offer("rejected", "rejected")]
    # Beside two outputs, a rating or a mark could be of either.
    return [offer for offer in offers if not pair or offer.role in ("chosen", "rejected")]


def _spans(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The controls of one region, such as its label and its severity, share its id."""
    spans: dict[Any, dict[str, Any]] = {}
    for place, result in enumerate(results):
        value = result.get("value")
        is_on_source = plain_name(str(result.get("to_name"))) in SOURCES
        if isinstance(value, dict) and "start" in value and not is_on_source:
            region = str(result.get("id", place))
            span = spans.setdefault(region, {**value, "labels": []})
            for key in ("labels", "choices"):
                span["labels"] += value[key] if isinstance(value.get(key), list) else []
    return list(spans.values())
