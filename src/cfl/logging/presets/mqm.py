"""MQM's table, with a row for each error, marked by <v> and </v> (Freitag et al. 2021)."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cfl.logging.cells import as_id
from cfl.logging.feedback.spans import SEVERITIES
from cfl.logging.presets.protocol import BadRecord, Export, Offer, Record, Row

LIKELY_COLUMNS = ("system", "rater", "source", "target", "category", "severity")
# Anthea writes no header. The last column is a note, which may be absent.
ASSUMED_COLUMNS = ("system", "doc", "doc_id", "seg_id", *LIKELY_COLUMNS[1:], "")
WORST = 25
OFFERS = (
    Offer("id", "id"),
    Offer("x", "source"),
    Offer("y", "target"),
    Offer("reward", "mqm", reward_range=(WORST, 0)),
    Offer("spans", "spans"),
    Offer("rater", "rater"),
    Offer("system", "system"),
    Offer("keep", "doc"),
)
MARK = re.compile(r"</?v>")
MARKED = re.compile(r"<v>(.*?)(?:</v>|\Z)", re.DOTALL)
# The first that matches "severity:category" gives an error's weight, in place of its severity's.
SPECIAL_WEIGHTS = {
    r"^(no.error|neutral):|:source.(issue|error)|:source$|reinterpretation": 0,
    r"^minor:.*punctuation": 0.1,
    r"non.translation": WORST,
}


@dataclass(frozen=True)
class _Error:
    record: Record
    source: str
    marked_target: str
    weight: float

    @property
    def target(self) -> str:
        return MARK.sub("", self.marked_target)


def rows(export: Export) -> Iterator[Row]:
    """Give a row for each output and rater, with the errors as spans and their total as score."""
    source, target = export.given.get("x", "source"), export.given.get("y", "target")
    outputs: dict[tuple[Any, ...], dict[Any, list[_Error]]] = defaultdict(lambda: defaultdict(list))
    for record in export.records:
        for name in (source, target, "severity"):
            if not record.has(name):
                raise BadRecord(record.place, f"it has no column {name!r}, which MQM's table has")
        rater, severity = record.get("rater"), str(record.get("severity") or "").strip().casefold()
        # A check of the rater's attention has a spoiled text, and a row without a rater only notes.
        if severity == "hotw-test" or (record.has("rater") and not (rater or severity)):
            continue
        texts = [str(record.get(name) or "") for name in (source, target)]
        error = _Error(record, MARK.sub("", texts[0]), texts[1], _weight(record, severity))
        numbers = record.get("doc_id", "docSegId"), record.get("seg_id", "globalSegId")
        segment = numbers if numbers != (None, None) else (error.source,)
        outputs[record.get("system"), record.get("doc"), *segment][rater].append(error)

    for key, by_rater in outputs.items():
        # Some raters edited the text as they marked it. Most rows have it as it was shown.
        targets = Counter(error.target.strip() for errors in by_rater.values() for error in errors)
        shown = targets.most_common(1)[0][0]
        for rater, errors in by_rater.items():
            record = errors[0].record
            columns = {
                **record.fields,
                **{name: record.get(name) for name in ("system", "doc", "rater")},
                "id": as_id(*(part for part in (*key, rater) if str(part or "").strip())),
                **dict.fromkeys(("source", source), errors[0].source),
                **dict.fromkeys(("target", target), shown),
                "mqm": min(sum(error.weight for error in errors), WORST),
                "spans": [span for error in errors for span in _spans(error, shown)],
            }
            yield Row(record.place, columns, OFFERS)


def _weight(record: Record, severity: str) -> float:
    severity = re.sub(r"[\s_]", "-", severity) or "no-error"
    if severity not in SEVERITIES:
        known = ", ".join(SEVERITIES)
        raise BadRecord(record.place, f"the severity {severity[:40]!r} is not one of {known}")
    kind = f"{severity}:{str(record.get('category') or '').strip().casefold()}"
    special = (weight for pattern, weight in SPECIAL_WEIGHTS.items() if re.search(pattern, kind))
    return next(special, SEVERITIES[severity])


def _spans(error: _Error, shown: str) -> Sequence[dict[str, Any]]:
    """An error that is marked in the source, or in an edited text, may have no place."""
    if not error.weight:
        return []
    start = end = None
    if marked := MARKED.search(error.marked_target):
        quote = MARK.sub("", marked[1]).strip()
        before = error.marked_target[: marked.start()] + marked[1].removesuffix(marked[1].lstrip())
        place = min(len(MARK.sub("", before).lstrip()), len(shown))
        if not shown.startswith(quote, place):
            place = shown.index(quote) if shown.count(quote) == 1 else -1
        if place >= 0:
            start, end = place, place + len(quote)
    return [{"start": start, "end": end, "severity": error.weight}]
