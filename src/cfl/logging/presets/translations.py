"""Translators' files: XLIFF, TMX and PO. A row is a segment that a person confirmed."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cfl.documents.registry import read_document
from cfl.errors import CflError
from cfl.logging.presets.protocol import Export, LeftOut, Offer, Row, if_text_only
from cfl.logging.store import Log
from cfl.records import Location
from cfl.storage.folder import display_name
from cfl.storage.formats import digest
from cfl.texts import counted

LIKELY_COLUMNS = ()
# The engine is not offered as --system, since most segments name none.
OFFERS = (
    Offer("id", "id"),
    Offer("x", "source"),
    Offer("y", "output"),
    Offer("correction", "target"),
    Offer("rater", "editor"),
    Offer("keep", "source_language"),
    Offer("keep", "target_language"),
    Offer("keep", "origin"),
)


def segment_records(path: Location, format: str) -> Iterator[dict[str, Any]]:
    """Yield the columns of each segment of a document, whether or not it is confirmed."""
    for segment in read_document(path, format).segments:
        yield {
            # Neither the file's name nor the target counts, since a later version changes both.
            "id": digest([segment.key, segment.target_language])[:32],
            "source": segment.source.strip(),
            "output": (segment.proposal or segment.target).strip(),
            "target": "" if segment.is_missing else segment.target.strip(),
            "is_confirmed": segment.is_confirmed,
            "origin": "post-edit" if segment.proposal else "approved",
            "editor": segment.editor,
            "engine": segment.engine,
            "source_language": segment.source_language,
            "target_language": segment.target_language,
            "file": display_name(path, ""),
        }


def rows(export: Export) -> Iterator[Row | LeftOut]:
    """Give a row for each confirmed segment, whose correction is its target."""
    ids = [record.fields["id"] for record in export.records]
    # A row's output never changes. So a target that was edited since corrects the earlier one.
    first_texts = _logged_texts(export.log, ids)
    confirmed = unconfirmed = 0
    for record in export.records:
        columns = dict(record.fields)
        is_confirmed = columns.pop("is_confirmed")
        if not columns["target"]:
            yield LeftOut(record.place, "it has no translation")
        elif not is_confirmed:
            unconfirmed += 1
            yield LeftOut(record.place, "its translation is unconfirmed")
        else:
            confirmed += 1
            texts = first_texts.setdefault(columns["id"], (columns["source"], columns["output"]))
            columns["source"], columns["output"] = texts
            yield if_text_only(Row(record.place, columns, OFFERS), *texts)
    if not confirmed:
        raise CflError(
            f"No rows to import: nothing is confirmed. Of {counted(len(ids), 'segment')}, the "
            f"translation is unconfirmed in {unconfirmed:,} and missing in "
            f"{len(ids) - unconfirmed:,}. Confirm them in the translator's tool first."
        )


def _logged_texts(log: Log | None, ids: list[str]) -> dict[str, tuple[str, str]]:
    """Return the source and the output of each of these ids that the log has."""
    texts = {}
    wanted = pa.array(ids, pa.string())
    for table in log.tables(["id", "x", "y"]) if log else ():
        for row in table.filter(pc.is_in(table["id"], wanted)).to_pylist():
            texts[row["id"]] = row["x"], row["y"]
    return texts
