"""The actor that carries heartbeats and messages from one set of workers to the driver.

Messages travel as bytes, so that it imports next to nothing and starts at once.
"""

import time
from typing import NamedTuple


class WorkerStatus(NamedTuple):
    messages: list[bytes]
    silent_seconds: dict[int, float]  # since each worker's last heartbeat, by rank
    finished: set[int]


class WorkerMonitor:
    def __init__(self) -> None:
        self._messages: list[bytes] = []
        self._heartbeats: dict[int, float] = {}
        self._finished: set[int] = set()
        self._stop = False

    def send(self, message: bytes) -> None:
        self._messages.append(message)

    def heartbeat(self, rank: int) -> bool:
        """Record that a worker is alive, and return whether it should stop."""
        self._heartbeats[rank] = time.monotonic()
        return self._stop

    def finish(self, rank: int) -> None:
        self._finished.add(rank)

    def poll(self, stop: bool) -> WorkerStatus:
        """Return the status, with the messages since the last call. `stop` is passed on at each next heartbeat."""
        messages, self._messages, self._stop = self._messages, [], stop
        now = time.monotonic()
        return WorkerStatus(messages, {rank: now - when for rank, when in self._heartbeats.items()}, self._finished)
