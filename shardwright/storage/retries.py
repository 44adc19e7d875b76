"""Waiting out a passing fault: the only retries that a request to a store gets."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from shardwright.errors import StoreUnavailableError

PATIENCE = 300.0
"""Seconds. The pauses are fractions of it."""
TIMEOUTS = (10, 60)
"""Seconds to connect, and seconds of silence within a request."""
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)

T = TypeVar("T")
_gave_up: set["Retrier"] = set()


def pauses() -> Iterator[float]:
    """Ever longer pauses, from a tenth of a second to 15, until patience runs out."""
    deadline, pause = time.monotonic() + PATIENCE, PATIENCE / 3000
    while time.monotonic() < deadline:
        yield pause * random.uniform(0.5, 1)
        pause = min(2 * pause, PATIENCE / 20)


def renew_patience() -> None:
    """For a new attempt at a step, or a runner would spend all its attempts within seconds."""
    for retrier in list(_gave_up):
        retrier.impatient_until = 0.0


class Retrier:
    """Repeats the requests to one bucket.

    Once it has given up, requests get one try until that kind is answered again or they stop for
    a while. Otherwise each step of cleaning up would wait as long again.
    """

    def __init__(self) -> None:
        self._failing = ""
        self.impatient_until = 0.0

    def call(self, kind: str, request: Callable[[], T]) -> T:
        waits, waited = pauses(), 0.0
        while True:
            unavailable = False
            try:
                return request()
            except StoreUnavailableError as fault:
                unavailable, impatient = True, time.monotonic() < self.impatient_until
                if impatient or (pause := next(waits, None)) is None:
                    self._failing = self._failing if impatient else kind
                    self.impatient_until = time.monotonic() + PATIENCE / 5
                    _gave_up.add(self)
                    raise
                if waited < 10 <= waited + pause:
                    logging.getLogger("shardwright").warning("%s. Still trying.", fault)
            finally:
                if not unavailable and kind == self._failing:
                    self.impatient_until = 0.0
            time.sleep(pause)
            waited += pause
