"""Langfuse's traces, observations and scores, from its interface, its API or blob storage."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from cfl.chats.literals import parse_literal
from cfl.logging.presets.protocol import (
    BadRecord,
    Export,
    LeftOut,
    Offer,
    Record,
    Row,
    if_text_only,
    nested,
    objects_in,
    plain_name,
)
from cfl.logging.store import Log

LIKELY_COLUMNS = ("id", "name", "input", "output", "value", "timestamp")
TEXT_OFFERS = (
    Offer("x", "input"),
    Offer("y", "output"),
    Offer("system", "model"),
    *(Offer("keep", name) for name in ("trace_id", "user_id", "time")),
)
# The interface's export has a list for each score, beside these.
OTHER_LISTS = (
    *("tags", "tracetags", "comments", "input", "output", "metadata", "scores"),
    *("toolcalls", "toolcallnames", "tooldefinitions", "observations"),
)


def rows(export: Export) -> Iterator[Row | LeftOut]:
    """Give a row for each generation or trace, with its scores. Scores alone join the log."""
    scores, ids_by_trace = [], _logged_ids_by_trace(export.log)
    has_texts = has_generations = False
    for record in export.records:
        if _is_score(record):
            scores.append(record)
        elif not record.has("input"):
            raise BadRecord(record.place, "it has no input and is no score. Export the input too")
        else:
            has_texts = True
            has_generations |= _is_generation(record)

    def is_wanted(record: Record) -> bool:
        return _is_generation(record) if has_generations else _is_trace(record)

    for record in filter(is_wanted, export.records):
        ids_by_trace[str(record.get("trace_id", "id"))].add(str(record.get("id", "trace_id")))
    scores_by_id = defaultdict(list)
    for score in scores:
        ids = _ids_of_target(score, ids_by_trace)
        if len(ids) == 1:
            scores_by_id[ids[0]].append(score)
        else:
            yield LeftOut(score.place, "the score is on a trace with several generations")

    for record in filter(is_wanted, export.records):
        columns = _text_columns(record)
        own_scores = [*scores_by_id.pop(columns["id"], []), *_scores_within(record)]
        for row in _scored_rows(record, columns, own_scores, export.given):
            yield if_text_only(row, columns["input"], columns["output"])
    for id, late in scores_by_id.items():
        if has_texts:
            reason = "the score is on no row of these files. To join it, import the scores alone"
            yield LeftOut(late[0].place, reason)
        else:
            yield from _scored_rows(late[0], {"id": id}, late, export.given)


def _is_score(record: Record) -> bool:
    return record.has("value", "string_value") and not record.has("input")


def _is_generation(record: Record) -> bool:
    return str(record.get("type")).upper() == "GENERATION"


def _is_trace(record: Record) -> bool:
    """The observation at a trace's root stands for it."""
    return record.has("input") and record.get("parent_observation_id") is None


def _logged_ids_by_trace(log: Log | None) -> dict[str, set[str]]:
    ids = defaultdict(set)
    if log and log.manifest.kept.get("trace_id") == "text":
        for table in log.tables(["trace_id", "id"]):
            for row in table.to_pylist():
                ids[row["trace_id"]].add(row["id"])
    return ids


def _ids_of_target(score: Record, ids_by_trace: Mapping[str, set[str]]) -> list[str]:
    trace, observation = score.get("trace_id"), score.get("observation_id")
    subject = score.get("subject")
    if nested(subject, "kind") == "observation":
        trace, observation = subject.get("traceId"), subject.get("id")
    elif subject:
        trace = nested(subject, "id")
    ids = sorted(ids_by_trace.get(str(trace), [str(trace or score.get("id"))]))
    # A log may know a trace's only generation by the trace's id.
    return [str(observation)] if observation and ids != [str(trace)] else ids


def _text_columns(record: Record) -> dict[str, Any]:
    model = record.get("provided_model_name", "model")
    time = record.get("start_time", "timestamp")
    return {
        **record.fields,
        "id": str(record.get("id", "trace_id")),
        "trace_id": record.get("trace_id", "id"),
        "input": record.get("input"),
        "output": record.get("output"),
        "model": model or ("unknown" if _is_generation(record) else None),
        "user_id": record.get("user_id"),
        "time": time.strip('"') if isinstance(time, str) else time,
    }


def _scores_within(record: Record) -> Iterator[Record]:
    for fields in objects_in(record.get("scores")):
        yield Record(record.place, fields)
    for name, values in record.fields.items():
        if plain_name(name) in OTHER_LISTS:
            continue
        if isinstance(values, str) and values.startswith("["):
            with suppress(ValueError):
                values = parse_literal(values)
        if isinstance(values, list) and not objects_in(values):
            yield from (Record(record.place, {"name": name, "value": value}) for value in values)


def _scored_rows(
    record: Record, columns: dict[str, Any], scores: Sequence[Record], given: Mapping[str, Any]
) -> Iterator[Row]:
    """A second score of one name makes the row again, so that --repeats decides between them."""
    by_column = defaultdict(list)
    for score in scores:
        is_correction = score.get("data_type") == "CORRECTION"
        name = "correction" if is_correction else str(score.get("name"))
        by_column[f"{name} score" if name in ("id", "input", "output") else name].append(score)
    is_join = "input" not in columns
    offers = [Offer("id", "id"), Offer("rater", "rater"), *(() if is_join else TEXT_OFFERS)]
    for together in list(zip_longest(*by_column.values())) or [()]:
        own, own_offers = dict.fromkeys([*by_column, "rater"]), []
        for name, score in zip(by_column, together, strict=True):
            if score is None:
                continue
            kind = score.get("data_type")
            # Without a config, a category's number is always 0.
            is_text = kind in ("CATEGORICAL", "TEXT", "CORRECTION")
            own[name] = score.get("string_value", "value") if is_text else score.get("value")
            if name == given.get("reward", name) or (own["rater"] is None and name == "correction"):
                own["rater"] = score.get("author_user_id", "author_user_name")
            if kind != "TEXT":
                own_offers.append(Offer("correction" if name == "correction" else "reward", name))
        yield Row(record.place, columns | own, offers + own_offers, is_join)
