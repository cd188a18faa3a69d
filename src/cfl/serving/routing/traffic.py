"""The route stage of a server: the engines' present shares, and a draw from them."""

import threading
import time
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from cfl.errors import warn
from cfl.features.space import Features
from cfl.learners.traffic.beliefs import Beliefs, Ratings, fit_beliefs
from cfl.learners.traffic.shares import FIRST_RATINGS, Sharing, trial_shares
from cfl.logging.store import Log
from cfl.policies.routed.engines import tokens_of
from cfl.policies.routed.policy import RoutedPolicy
from cfl.records import Call, Input
from cfl.ridge import Vector
from cfl.serving.routing.history import RatingHistory
from cfl.serving.routing.spending import Spending
from cfl.serving.routing.stays import USER, Stay, Stays, luck_of
from cfl.texts import field_text

# An engine is down from so many failures in a row until it next answers.
FAILURES_TO_BE_DOWN = 3
# Under a budget, the shares are worked out anew after so many requests.
REPRICED_AFTER = 5


class Traffic:
    """An engines file follows the ratings, and a learned router its own scores. Thread-safe."""

    def __init__(self, policy: RoutedPolicy, explore: float, salt: str) -> None:
        engines = policy.decoder
        self._policy, self._explore, self._salt = policy, explore, salt
        self.names = list(engines.by_name)
        self._lock, self._refresh_lock = threading.Lock(), threading.Lock()
        self._history, self._stays = RatingHistory(self.names), Stays()
        self._spending = Spending(engines, engines.budget) if engines.budget else None
        self._failures = np.zeros(len(self.names), int)
        self._shares_by_fields: dict[tuple[tuple[str, str], ...], Vector] = {}
        self._answers = 0
        self._beliefs = self._incumbent_is_best = Beliefs(np.eye(1, len(self.names)), {})
        self._trials = self._trial_shares(np.zeros(0, np.intp))

    def refresh(self, log: Log) -> None:
        """Catch up with the log, as `as_evidence` gives it. Requests go on meanwhile."""
        with self._refresh_lock:
            ratings, stays = self._history.read(log)
            with self._lock:
                for user, stay in stays:
                    self._stays.note(user, stay)
            if ratings is not None:
                self.learn(ratings)

    def learn(self, ratings: Ratings) -> None:
        beliefs = self._incumbent_is_best
        if len(ratings.rewards) >= FIRST_RATINGS and not self._policy.has_learned:
            beliefs = fit_beliefs(ratings, len(self.names))
        with self._lock:
            self._beliefs, self._trials = beliefs, self._trial_shares(ratings.engines)
            self._shares_by_fields = {}

    def _trial_shares(self, rated: np.ndarray) -> Vector:
        return trial_shares(rated, len(self.names)) * (not self._policy.has_learned)

    def draw(self, request: Input, luck: float) -> tuple[Sequence[str], Mapping[str, float]]:
        """Give the drawn engine followed by those that may step in, and each one's chance.

        `luck` is a uniform random number.
        """
        user = request.context.get(USER)
        user = None if user in (None, "") else field_text(user)
        with self._lock:
            shares = self._shares(request)
            stay = self._stays.of(user) if user else None
            if stay is None or not self._may_go_on(stay):
                if user and not stay:
                    luck = luck_of(user, self._salt)
                engine = np.searchsorted(shares.cumsum(), luck * shares.sum(), "right")
                chances = dict(zip(self.names, shares.clip(max=1).tolist(), strict=True))
                stay = Stay(self.names[engine], chances, time.time())
                if user:
                    self._stays.note(user, stay)
            others = [self.names[engine] for engine in np.lexsort((-shares, ~self._is_up))]
        return list(dict.fromkeys([stay.engine, *others])), stay.chances

    def _may_go_on(self, stay: Stay) -> bool:
        if stay.engine not in self.names:
            return False
        engine = self.names.index(stay.engine)
        if self._spending and self._spending.is_far_over:
            return bool(self._spending.prices(0).argmin() == engine)
        return bool(self._is_up[engine])

    @property
    def _is_up(self) -> np.ndarray:
        is_up = self._failures < FAILURES_TO_BE_DOWN
        return is_up if is_up.any() else ~is_up

    def shares(self, request: Input) -> dict[str, float]:
        """Give each engine's chance with this request, were it from a new user."""
        with self._lock:
            return dict(zip(self.names, self._shares(request).tolist(), strict=True))

    def _shares(self, request: Input) -> Vector:
        if self._policy.has_learned:
            with torch.no_grad():
                engines = Features(self._policy.with_lists([request]))
                return self._shares_from(self._policy.logits(engines).cpu().numpy()[None], request)
        given = ((name, field_text(v)) for name, v in request.context.items() if v is not None)
        values = tuple(sorted(value for value in given if value in self._beliefs.by_field))
        if values not in self._shares_by_fields:
            self._shares_by_fields[values] = self._shares_from(self._beliefs.draws(values), request)
        return self._shares_by_fields[values]

    def _shares_from(self, draws: np.ndarray, request: Input) -> Vector:
        trials = (1 - self._explore) * self._trials * self._is_up
        sharing = Sharing(draws, self._explore / len(self.names) + trials, self._is_up)
        if self._spending is None:
            return sharing.shares()
        prices = self._spending.prices(tokens_of(request, "", Call())[0])
        if self._spending.is_far_over and prices.min() > self._spending.budget:
            warn(
                "Even the cheapest engine costs more than the budget. It gets nearly all requests."
            )
        return sharing.within(self._spending.allowed, prices)

    def note_failure(self, name: str, cause: str) -> None:
        with self._lock:
            self._failures[self.names.index(name)] += 1
            if self._failures[self.names.index(name)] == FAILURES_TO_BE_DOWN:
                warn(f"{name} keeps failing, and gets few requests until it answers. {cause}")
                self._shares_by_fields = {}

    def note_answer(self, name: str, tokens: tuple[float, float]) -> None:
        engine = self.names.index(name)
        with self._lock:
            was_down = self._failures[engine] >= FAILURES_TO_BE_DOWN
            self._failures[engine] = 0
            self._answers += 1
            if self._spending:
                self._spending.note(engine, tokens)
            if was_down or (self._spending and self._answers % REPRICED_AFTER == 1):
                self._shares_by_fields = {}
