"""Putting an engine's outputs into a document, whatever its format."""

import re
from collections import defaultdict
from collections.abc import Mapping

from cfl.documents.protocol import Document, Filled, Key
from cfl.errors import warn
from cfl.texts import counted

# XML forbids these, and gettext gives some of them a meaning.
CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def fill_document(document: Document, outputs: Mapping[Key, str]) -> Filled:
    """Give missing segments these outputs, within the outer white space of their sources.

    An output that would harm the file is left out, and a warning counts those for each reason.
    """
    sources = {segment.key: segment.source for segment in document.segments}
    targets, faults = {}, {}
    for key, output in outputs.items():
        source, text = sources[key], output.strip()
        if not text:
            faults[key] = "it has no output"
        elif CONTROL_CHARACTER.search(text):
            faults[key] = "its output has a control character"
        else:
            leading = source.removesuffix(source.lstrip())
            targets[key] = leading + text + source.removeprefix(source.rstrip())
    content, format_faults = document.filled(targets)
    faults |= format_faults

    keys_by_reason = defaultdict(list)
    for key in outputs:
        if key in faults:
            keys_by_reason[faults[key]].append(key)
    for reason, keys in keys_by_reason.items():
        warn(
            f"Left {counted(len(keys), 'segment')} unfilled. The first is "
            f"{sources[keys[0]].strip()[:80]!r}: {reason}."
        )
    return Filled(content, faults)
