"""Waits longer after each failure."""

from __future__ import annotations

import math
import random
import time
from typing import Callable, TypeVar

from runners.client import UnavailableError
from runners.terminal import say

T = TypeVar("T")
FIRST_S, LONGEST_S = 1.0, 60.0
_LONGEST_ASKED_S = 3600


class Backoff:
    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s, self._longest_s = first_s, longest_s
        self.reset()

    def reset(self) -> None:
        self._ceiling_s = self._first_s

    def next_s(self) -> float:
        """Random, so that a lab's agents don't all return to a restarted site at once."""
        delay_s = random.uniform(self._ceiling_s / 2, self._ceiling_s)
        self._ceiling_s = min(2 * self._ceiling_s, self._longest_s)
        return delay_s


def persist(
    action: Callable[[], T],
    patience_s: float = math.inf,
    sleep: Callable[[float], object] = time.sleep,
    setback: UnavailableError | None = None,
) -> T:
    """Repeats `action` while the site is unavailable, until `patience_s` after it first was.

    `setback` is the failure of a try that the caller has made already.
    """
    backoff, give_up_s = Backoff(FIRST_S, LONGEST_S), math.inf
    while True:
        if setback:
            give_up_s = min(give_up_s, time.monotonic() + patience_s)
            left_s = give_up_s - time.monotonic()
            asked_s = min(setback.retry_after_s, _LONGEST_ASKED_S)
            if asked_s >= left_s:
                raise setback
            delay_s = min(asked_s + backoff.next_s(), left_s)
            say(f"warning: {setback}. Trying again in {delay_s:.1f} s.")
            sleep(delay_s)
        try:
            return action()
        except UnavailableError as error:
            setback = error
