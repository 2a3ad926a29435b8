"""The actor between the driver and one set of workers. Letters travel as bytes, so it imports next to nothing."""

import time
from typing import NamedTuple


class News(NamedTuple):
    letters: list[bytes]
    silences: dict[int, float]  # seconds since each worker was last heard, by rank
    finished: set[int]


class Mailbox:
    def __init__(self) -> None:
        self._letters: list[bytes] = []
        self._heard: dict[int, float] = {}
        self._finished: set[int] = set()
        self._stop = False

    def put(self, letter: bytes) -> None:
        self._letters.append(letter)

    def beat(self, rank: int) -> bool:
        """Returns whether the workers should stop."""
        self._heard[rank] = time.monotonic()
        return self._stop

    def finish(self, rank: int) -> None:
        self._finished.add(rank)

    def take(self, stop: bool) -> News:
        letters, self._letters, self._stop = self._letters, [], stop
        now = time.monotonic()
        return News(letters, {rank: now - when for rank, when in self._heard.items()}, self._finished)
