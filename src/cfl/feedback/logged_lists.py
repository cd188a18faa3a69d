"""Giving logged rows the candidate lists that a learner needs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cfl.errors import CflError
from cfl.logging.corpus import match_logged_inputs
from cfl.logging.schema import VERSION, Rows
from cfl.logging.store import Log
from cfl.policies.decoder import decoder_description, lists_key
from cfl.policies.policy import Policy
from cfl.policies.proposals import without_proposal
from cfl.records import Candidate, Input


def usable_rated_rows(policy: Policy, log: Log) -> Iterator[Rows]:
    """Yield a log's rated rows in blocks, with only what this policy can use of them."""
    return usable_rows(policy, log, log.rated_rows())


def expect_rated_rows(policy: Policy, logs: Iterable[Log]) -> None:
    """Tell a policy that it will be asked for the lists that these logs' rated rows lack."""
    blocks = (rows for log in logs for rows in usable_rated_rows(policy, log))
    policy.expect(item for rows in blocks for item in rows.inputs)


def usable_rows(policy: Policy, log: Log, blocks: Iterable[Rows]) -> Iterator[Rows]:
    """Yield these blocks of a log, less any lists and token ids that are another decoder's.

    For a router on a log without lists, each output's text becomes the name of its engine. For
    a memory or a glossary alone, it becomes the list.
    """
    needs_names = policy.router is not None and not log.has_candidates
    if needs_names and not log.manifest.systems:
        raise CflError(
            f"{log} does not name its engines, which a router needs. Import the rows into a new "
            "log, with --system."
        )
    edits_outputs = policy.only_edits
    reader = policy.describe()
    default = _usable_parts(reader, log.manifest.policy)
    by_version: dict[Any, _Usable] = {
        author.version: _usable_parts(reader, author.policy) for author in log.manifest.authors
    }
    for rows in blocks:
        inputs, outputs = [], []
        for item, output in zip(rows.inputs, rows.outputs, strict=True):
            usable = by_version.get(item.context.get(VERSION), default)
            if log.is_routed:
                item = replace(item, candidates=())
            if not (usable.lists and usable.token_ids):
                listed = item.candidates if usable.lists else ()
                item = replace(item, candidates=[replace(c, token_ids=None) for c in listed])
            if edits_outputs and not item.candidates:
                item = replace(item, candidates=[Candidate(output.text, system=output.system)])
            if needs_names:
                output = replace(output, text=output.system or "")
            inputs.append(item)
            outputs.append(output if usable.token_ids else replace(output, token_ids=None))
        yield replace(rows, inputs=inputs, outputs=outputs)


def only_reranks(policy: Policy, logs: Iterable[Log]) -> bool:
    """Say whether the logs have all the lists that the policy needs, so that it never decodes."""
    reader = policy.describe()
    return policy.chooses_from_lists and all(
        log.has_candidates and _usable_parts(reader, writer).lists
        for log in logs
        for writer in [log.manifest.policy] + [author.policy for author in log.manifest.authors]
    )


def offers_a_choice(log: Log) -> bool:
    """Say whether a log has several engines, or any list with more than one output."""
    if len(log.manifest.systems) > 1:
        return True
    inputs = (item for rows in log.all_rows() for item in rows.inputs) if log.has_candidates else ()
    return any(len(without_proposal(item).candidates) > 1 for item in inputs)


@dataclass(frozen=True)
class _Usable:
    lists: bool
    token_ids: bool


def _usable_parts(reader: Mapping[str, Any], writer: Mapping[str, Any] | None) -> _Usable:
    """What one policy can use of the rows that another wrote, given their descriptions."""
    reader_vocabulary = decoder_description(reader).get("vocabulary_key")
    writer_vocabulary = decoder_description(writer).get("vocabulary_key")
    # Lists from an outside decoder have no key. They stay, as what the users could have seen.
    same_lists = len({lists_key(reader), lists_key(writer)} - {None}) < 2
    # So do a server's for a network, which scores any text itself. μ is true of them alone.
    can_score = "vocabulary_key" in reader and writer_vocabulary is None
    return _Usable(same_lists or can_score, reader_vocabulary in (None, writer_vocabulary))


def complete_lists(policy: Policy, rows: Rows) -> Rows:
    """Decode the lists that are missing, and add each logged output that its list lacks."""
    inputs = list(policy.with_candidates(rows.inputs))
    lacking = [
        row
        for row, item in enumerate(inputs)
        if not any(rows.showed(row, candidate) for candidate in item.candidates)
    ]
    if lacking:
        outputs = [rows.outputs[row] for row in lacking]
        scored = policy.decoder.as_candidates([inputs[row] for row in lacking], outputs)
        for row, candidate in zip(lacking, scored, strict=True):
            inputs[row] = replace(inputs[row], candidates=[*inputs[row].candidates, candidate])
    return replace(rows, inputs=inputs)


def with_logged_lists(
    inputs: Callable[[], Iterable[Input]], log: Log, policy: Policy
) -> Iterator[Input]:
    """Give each input the list that the log has for its text, if `policy` can use that list."""

    def logged() -> Iterator[Input]:
        return (item for rows in usable_rows(policy, log, log.all_rows()) for item in rows.inputs)

    return match_logged_inputs(inputs, logged)
