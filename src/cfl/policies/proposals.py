"""A list's proposal: its favourite as the proposers edited it, which stands last in the list."""

from collections.abc import Sequence
from dataclasses import replace

from cfl.records import PROPOSED, Candidate, Input


def proposal_of(item: Input) -> Candidate | None:
    has_proposal = len(item.candidates) > 1 and PROPOSED in item.candidates[-1].features
    return item.candidates[-1] if has_proposal else None


def without_proposal(item: Input) -> Input:
    return replace(item, candidates=item.candidates[:-1]) if proposal_of(item) else item


def with_proposal(item: Input, place: int, text: str, families: Sequence[str]) -> Input:
    """Add the text that these stages made of the candidate at this place. A log keeps all that."""
    features = {PROPOSED: float(place), **{f"cfl_{family}": 1.0 for family in families}}
    original = item.candidates[place]
    proposal = Candidate(text, original.score, features, call=original.call)
    return replace(item, candidates=[*item.candidates, proposal])


def unedited(item: Input, shown: str) -> Candidate | None:
    """If the text that was shown is the list's proposal, give the candidate that it was made of."""
    proposal = proposal_of(item)
    if proposal is None or proposal.text != shown:
        return None
    place = proposal.features[PROPOSED]
    return item.candidates[int(place)] if 0 <= place < len(item.candidates) - 1 else None
