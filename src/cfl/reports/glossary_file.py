"""The recurring edits as a table that a person can edit, and give back as `--glossary`."""

from collections.abc import Sequence

from cfl.memory.recurring import RecurringEdit
from cfl.reports.escaping import csv_bytes

GLOSSARY_FILE = "glossary.csv"
HEADER = ("source", "avoid", "target", "made", "kept", "language", "client", "example")


def glossary_csv(edits: Sequence[RecurringEdit]) -> bytes:
    rows = [(e.source, e.avoid, e.target, e.made, e.kept, *e.scope, e.example) for e in edits]
    # Excel needs the byte order mark.
    return csv_bytes([HEADER, *rows], "utf-8-sig")
