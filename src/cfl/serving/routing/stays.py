"""Which engine each user has, and the chance that each had when that was drawn."""

import time
from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from cfl.storage.formats import digest

USER = "user"
# A user is drawn again after this, so that traffic moves among a fixed set of users too.
STAY_SECONDS = 24 * 3600
MAX_USERS = 200_000


class Stay(NamedTuple):
    engine: str
    chances: Mapping[str, float]
    since: float


class Stays:
    def __init__(self) -> None:
        self._by_user = OrderedDict[str, Stay]()

    def of(self, user: str) -> Stay | None:
        stay = self._by_user.get(digest(user))
        return stay if stay and stay.since > time.time() - STAY_SECONDS else None

    def note(self, user: str, stay: Stay) -> None:
        """Start this stay, unless the user has it already or a later one."""
        known = self.of(user)
        is_same = known and (known.engine, known.chances) == (stay.engine, stay.chances)
        if not known or (stay.since > known.since and not is_same):
            self._by_user.pop(digest(user), None)
            self._by_user[digest(user)] = stay
        if len(self._by_user) > MAX_USERS:
            self._by_user.popitem(last=False)


def luck_of(user: str, salt: str) -> float:
    """Give a uniform number that all servers of a log agree on for a user today."""
    return int(digest([salt, user, time.time() // STAY_SECONDS])[:12], 16) / 16**12
