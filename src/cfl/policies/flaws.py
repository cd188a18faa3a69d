"""Faults in outputs that nobody notices until they ship: a cut end, and lost markup."""

from collections.abc import Iterable, Sequence

from cfl.errors import warn
from cfl.placeholders import first_difference, is_intact
from cfl.policies.policy import Policy
from cfl.texts import counted


def warn_of_flaws(policy: Policy, rows: Iterable[tuple[str, str, Sequence[int] | None]]) -> None:
    """Warn of both faults. Each row has a source, its output and that output's tokens."""
    limit = policy.decoder.length_limit
    cut = lost = 0
    example = ""
    for source, output, token_ids in rows:
        if limit is not None and len(token_ids or ()) >= limit:
            cut += 1
        if not is_intact(source, output):
            lost += 1
            example = example or first_difference(source, output)
    if cut:
        warn(f"{cut:,} outputs were cut at the limit of {limit} tokens. Raise --max-length.")
    if lost and policy.writes_texts:
        outputs = counted(lost, "output")
        warn(f"{outputs} broke a tag or placeholder of the source, such as {example}.")
