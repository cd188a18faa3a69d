"""Giving logged rows the candidate lists that a learner needs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cfl.errors import CflError
from cfl.logging.nbest import without_marks
from cfl.logging.schema import VERSION, Rows
from cfl.logging.store import Log
from cfl.policies.decoder import decoder_description, lists_key
from cfl.policies.policy import Policy
from cfl.records import Input, Output
from cfl.storage.text_files import line_key


def rows_for(policy: Policy, log: Log) -> Iterator[Rows]:
    return adapted(policy, log, log.rated_rows())


def adapted(policy: Policy, log: Log, blocks: Iterable[Rows]) -> Iterator[Rows]:
    """A log's rows, less any lists and token ids that mean nothing to this policy's decoder."""
    by_name = policy.router is not None and not log.has_candidates
    if by_name and not log.manifest.systems:
        raise CflError(
            f"{log} does not name its engines, which a router needs. Import the rows into a new "
            "log, with --system."
        )
    ours = policy.describe()
    usual = _Fit.of(ours, log.manifest.policy)
    by_version: dict[Any, _Fit] = {a.version: _Fit.of(ours, a.policy) for a in log.manifest.authors}
    for rows in blocks:
        if by_name:
            rows = replace(rows, outputs=[replace(o, text=o.system or "") for o in rows.outputs])
        fits = [by_version.get(item.context.get(VERSION), usual) for item in rows.inputs]
        yield replace(
            rows,
            inputs=list(map(_Fit.input, fits, rows.inputs)),
            outputs=list(map(_Fit.output, fits, rows.outputs)),
        )


def only_reranks(policy: Policy, logs: Iterable[Log]) -> bool:
    """Whether the logs have all the lists that it needs, so that its decoder never runs."""
    ours = policy.describe()
    return policy.chooses_from_lists and all(
        log.has_candidates and _Fit.of(ours, writer).lists
        for log in logs
        for writer in (log.manifest.policy, *(author.policy for author in log.manifest.authors))
    )


@dataclass(frozen=True)
class _Fit:
    """What one policy can use of the rows that another wrote."""

    lists: bool
    token_ids: bool

    @classmethod
    def of(cls, reader: Mapping[str, Any], writer: Mapping[str, Any] | None) -> "_Fit":
        ours, theirs = (decoder_description(one).get("vocabulary_key") for one in (reader, writer))
        # Lists from an outside decoder are kept: they are what the users could have seen.
        are_ours = len({lists_key(reader), lists_key(writer)} - {None}) < 2
        # So are a server's for a network, which scores any text itself. μ holds for them alone.
        can_score = "vocabulary_key" in reader and theirs is None
        return cls(are_ours or can_score, ours in (None, theirs))

    def input(self, item: Input) -> Input:
        if self.lists and self.token_ids:
            return item
        listed = item.candidates if self.lists else ()
        return replace(item, candidates=[replace(c, token_ids=None) for c in listed])

    def output(self, output: Output) -> Output:
        return output if self.token_ids else replace(output, token_ids=None)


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
    inputs: Callable[[], Iterable[Input]], log: Log, policy: Policy | None = None
) -> Iterator[Input]:
    """Give each input the list that the log holds for its text, if there is one for `policy`.

    While both are in the same order, the log is streamed. From the first difference on, the lists
    that are wanted are held in memory.
    """

    def logged() -> Iterator[Input]:
        blocks = log.all_rows() if policy is None else adapted(policy, log, log.all_rows())
        return (item for rows in blocks for item in rows.inputs)

    def spellings(item: Input) -> tuple[str, str]:
        return line_key(item.text), line_key(without_marks(item.text))

    in_step, by_text = logged(), None
    for item in inputs():
        own, found = spellings(item), next(in_step, None) if by_text is None else None
        if found is None or line_key(found.text) not in own:
            if by_text is None:
                wanted = {text for one in inputs() for text in spellings(one)}
                by_text = {key: row for row in logged() if (key := line_key(row.text)) in wanted}
            found = by_text.get(own[0]) or by_text.get(own[1], item)
        yield replace(found, line=item.line)
