"""The outputs of several systems for the same sources. A system may be a file of its outputs."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from cfl.errors import CflError, warn
from cfl.evaluation.weighting.targets import is_outputs_file
from cfl.logging.corpus import Corpus
from cfl.logging.current import open_log
from cfl.logging.store import BLOCK_ROWS, Log
from cfl.policies.decoder import decoder_description, lists_key
from cfl.policies.flaws import warn_of_flaws
from cfl.policies.loading import check_lists_are_given, open_baseline, open_policy
from cfl.policies.policy import Policy
from cfl.policies.prompts import PROMPTING
from cfl.policies.protocols import PolicyLike
from cfl.records import Input, Location, Output
from cfl.runtime.progress import chunks
from cfl.storage.formats import digest, is_log
from cfl.storage.text_files import line_key, single_line

# Options that change which outputs a search finds.
SEARCH_OPTIONS = (*PROMPTING, "candidates", "max_length", "engine")


def open_if_imported(system: PolicyLike | Log) -> PolicyLike | Log:
    """Open a log that stores no policy. Any other system is returned as it is."""
    if is_log(system) and Log(cast(Location, system)).manifest.policy is None:
        return open_log(cast(Location, system))
    return system


def outputs_of_systems(
    systems: Sequence[PolicyLike | Log],
    corpus: Corpus,
    inputs: Sequence[Input],
    device: str,
    decoding: Mapping[str, Any],
    second_is_baseline: bool = False,
) -> list[list[str]]:
    """Return each system's output for each input. A system is a policy, a log or a file.

    A second one that is the first's baseline takes its decoding settings, unless it has its own.
    """
    outputs: list[list[str]] = []
    policy, searches = None, set()
    with_lists: dict[str, Sequence[Input]] = {}
    for system in systems:
        if is_outputs_file(system):
            aligned = Corpus(cast(Location, system), corpus.references[:1] or corpus.source)
            outputs.append([item.text for item, _ in aligned])
            continue
        system = open_if_imported(system)
        if isinstance(system, Log):
            outputs.append(_logged_outputs(system, inputs))
            continue
        if second_is_baseline and outputs:
            policy = open_baseline(system, device, decoding, policy)
        else:
            policy = open_policy(system, device, decoding)
        check_lists_are_given(policy, corpus.has_lists)
        if not policy.chooses_from_lists and corpus.source is None:
            raise CflError(f"{system} is a network, and needs --source FILE.")
        description = policy.describe()
        if search := decoder_description(description).get("decoding"):
            searches.add(digest([*map(search.get, SEARCH_OPTIONS), search.get("unk") == "never"]))
        # Rerankers of one network share its lists.
        if policy.chooses_from_lists and (key := lists_key(description)):
            with_lists[key] = policy.with_fixed_lists(with_lists.get(key, inputs))
            outputs.append(best_lines(policy, with_lists[key]))
        else:
            outputs.append(best_lines(policy, inputs))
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
    lacking = [line for line, key in enumerate(keys, 1) if key and shown[key] is None]
    if lacking:
        raise CflError(
            f"{log} was imported, and has no output for line {lacking[0]} of the sources. In its "
            "place, name the system that wrote it, or a file of that system's outputs."
        )
    return [single_line(shown[key] or "") for key in keys]


def best_outputs(policy: Policy, inputs: Sequence[Input]) -> list[Output]:
    """Give the policy's best output for each input, asking it for a block at a time."""
    policy.expect(inputs)
    return [y for block in chunks(inputs, BLOCK_ROWS) for y in policy.decide(block).outputs]


def best_lines(policy: Policy, inputs: Sequence[Input]) -> list[str]:
    """Give the policy's best output for each input, as the lines of an aligned file."""
    best = best_outputs(policy, inputs)
    pairs = zip(inputs, best, strict=True)
    warn_of_flaws(policy, ((x.text, y.text, y.token_ids) for x, y in pairs))
    return [single_line(output.text) for output in best]
