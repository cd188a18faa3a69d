"""Error span annotation (Kocmi et al. 2024), as flat rows, as WMT publishes it, or from Pearmut."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from cfl.logging.presets.protocol import (
    BadRecord,
    Export,
    LeftOut,
    Offer,
    Record,
    Row,
    nested,
    objects_in,
)

LIKELY_COLUMNS = ("source", "src", "output", "tgt", "score", "esa_score", "errors", "esa_spans")
# The names that the tools give each column.
NAMES = {
    "source": ("source", "src", "source_text", "src_text"),
    "output": ("output", "tgt", "target", "target_text", "tgt_text", "translation", "mt"),
    "score": ("score", "esa_score", "human"),
    "errors": ("errors", "esa_spans", "error_spans", "spans", "mqm_annotations", "mqm"),
    "annotator": ("annotator", "rater", "user_id", "user", "username"),
    "system": ("system", "system_id", "model", "engine"),
    "doc": ("doc", "doc_id", "document_id"),
    "langs": ("langs", "lp"),
    "segment": ("line_id", "segment_id", "seg_id", "item_id", "id"),
}
OFFERS = (
    Offer("id", "row_id"),
    Offer("x", "source"),
    Offer("y", "output"),
    Offer("reward", "score", reward_range=(0, 100)),
    Offer("spans", "errors"),
    Offer("rater", "annotator"),
    Offer("system", "system"),
    Offer("keep", "doc"),
    Offer("keep", "langs"),
)
# Tutorials, spoiled outputs that test a rater, and fillers.
NOT_REAL = re.compile(r"tutorial\d*$|#(bad|dup|incomplete)|^canary$|^(welcome|goodbye|random)_")
NO_TEXTS = (
    "it has no source or no output. Appraise's CSV lacks the texts: add them, under a header with "
    "source, output, score and errors"
)


def rows(export: Export) -> Iterator[Row | LeftOut]:
    """Give a row for each output and rater. Where a rater went back to one, the last counts."""
    latest: dict[Any, Row] = {}
    for record in export.records:
        if record.get("annotation") == "__RESET__":
            user = record.get("user_id")
            latest = {key: row for key, row in latest.items() if row.columns["annotator"] != user}
            continue
        for fields in _ratings_in(record):
            flat = Record(record.place, fields)
            own = {name: flat.get(*names) for name, names in NAMES.items()}
            for role, name in (("x", "source"), ("y", "output")):
                if role not in export.given and not flat.has(*NAMES[name]):
                    raise BadRecord(record.place, NO_TEXTS)
                own[name] = "" if own[name] is None else own[name]
            if not (own["source"] or own["output"] or export.given.keys() & {"x", "y"}):
                yield LeftOut(record.place, "it has no texts")
                continue
            is_real = str(flat.get("item_type") or "TGT").upper() == "TGT"
            if not is_real or any(
                NOT_REAL.search(str(own[n])) for n in ("system", "doc", "segment")
            ):
                continue
            key = [own[name] for name in ("langs", "doc", "segment", "system", "annotator")]
            if own["segment"] is not None:
                own["row_id"] = "|".join(str(part) for part in key if part is not None)
            row = Row(record.place, {**fields, **own}, OFFERS)
            latest[own.get("row_id", (record.place, len(latest)))] = row
    yield from latest.values()


def _ratings_in(record: Record) -> Iterator[Mapping[str, Any]]:
    if isinstance(record.get("scores"), dict):
        yield from _ratings_of_wmt(record)
    elif record.has("annotation") and record.has("item"):
        yield from _ratings_of_pearmut(record)
    else:
        yield record.fields


def _ratings_of_wmt(record: Record) -> Iterator[Mapping[str, Any]]:
    """A record is one source, with each system's output and its ratings."""
    document, _, segment = str(record.get("doc_id")).rpartition("_#_")
    common = {"source": record.get("src_text"), "doc": document or None, "line_id": segment}
    for system, ratings in record.get("scores").items():
        output = nested(record.get("tgt_text"), system)
        for rating in objects_in(ratings if isinstance(ratings, list) else [ratings]):
            yield {**common, **rating, "system": system, "output": output}


def _ratings_of_pearmut(record: Record) -> Iterator[Mapping[str, Any]]:
    """A record is one rater's work on the segments of a document."""
    annotations = record.get("annotation")
    # A form's answers are no list.
    if not isinstance(annotations, list):
        return
    pairs = zip(objects_in(record.get("item")), annotations, strict=False)
    for place, (item, by_system) in enumerate(pairs):
        for system, rating in by_system.items() if isinstance(by_system, dict) else []:
            if isinstance(rating, dict):
                yield {
                    **rating,
                    "source": item.get("src"),
                    "output": nested(item, "tgt", system),
                    "system": system,
                    "annotator": record.get("user_id"),
                    "doc": item.get("doc_id"),
                    "line_id": f"{record.get('item_i')}.{place}",
                }
