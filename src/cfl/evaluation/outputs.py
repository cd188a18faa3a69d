"""The outputs of several systems for the same sources. A system may be a file of its outputs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from cfl.errors import CflError, warn
from cfl.logging.corpus import Corpus, best_lines
from cfl.logging.current import open_log
from cfl.logging.store import Log
from cfl.policies.decoder import decoder_description, lists_key
from cfl.policies.loading import check_lists_are_given, open_baseline, open_policy
from cfl.policies.prompts import PROMPTING
from cfl.policies.protocols import PolicyLike
from cfl.records import Input, Location
from cfl.storage.formats import digest, is_log
from cfl.storage.in_memory import InMemoryTexts
from cfl.storage.text_files import line_key, single_line

# Options that change which outputs a search finds.
SEARCH_OPTIONS = (*PROMPTING, "candidates", "max_length", "engine")


def is_outputs_file(given: object) -> bool:
    is_file = isinstance(given, str | os.PathLike) and Path(given).is_file()
    return is_file or isinstance(given, InMemoryTexts)


def outputs_of(
    policies: Sequence[PolicyLike],
    corpus: Corpus,
    inputs: Sequence[Input],
    device: str,
    options: Mapping[str, Any],
    have_baseline: bool = False,
) -> list[list[str]]:
    """With `have_baseline`, the second is the baseline of the first."""
    outputs, searches, policy = list[list[str]](), set(), None
    decoded: dict[str, Sequence[Input]] = {}
    for given in policies:
        if is_outputs_file(given):
            aligned = Corpus(cast(Location, given), corpus.references[:1] or corpus.source)
            outputs.append([item.text for item, _ in aligned])
            continue
        if is_log(given) and Log(cast(Location, given)).manifest.policy is None:
            outputs.append(_logged_outputs(open_log(cast(Location, given)), inputs))
            continue
        if have_baseline and outputs:
            policy = open_baseline(given, device, options, policy)
        else:
            policy = open_policy(given, device, options)
        listed = inputs
        check_lists_are_given(policy, corpus.has_lists)
        if not policy.chooses_from_lists and corpus.source is None:
            raise CflError(f"{given} is a network, and needs --source FILE.")
        description = policy.describe()
        if policy.chooses_from_lists and (key := lists_key(description)):
            # Rerankers of one network share its lists.
            listed = decoded[key] = policy.with_fixed_lists(decoded.get(key, inputs))
        if decoding := decoder_description(description).get("decoding"):
            searches.add(
                digest([*map(decoding.get, SEARCH_OPTIONS), decoding.get("unk") == "never"])
            )
        outputs.append(best_lines(policy, listed))
    if len(searches) > 1:
        warn("The policies decode with different settings, which alone can change their scores.")
    return outputs


def _logged_outputs(log: Log, inputs: Sequence[Input]) -> list[str]:
    """An imported log cannot decode, so it stands for what it last showed for each source."""
    keys = [line_key(item.text) for item in inputs]
    shown: dict[str, str | None] = dict.fromkeys(keys)
    for table in log.tables(["x", "y"]):
        pairs = zip(map(line_key, table["x"].to_pylist()), table["y"].to_pylist(), strict=True)
        shown |= {source: output for source, output in pairs if source in shown}
    if lacking := [line for line, key in enumerate(keys, 1) if key and shown[key] is None]:
        raise CflError(
            f"{log} was imported, and has no output for line {lacking[0]} of the sources. In its "
            "place, name the system that wrote it, or a file of that system's outputs."
        )
    return [single_line(shown[key] or "") for key in keys]
