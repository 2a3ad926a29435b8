"""The actor that carries heartbeats and messages from one set of workers to the driver.

Messages travel as bytes, so that it imports next to nothing and starts at once. Workers are named by their slots'
numbers, which they know before they have ranks.
"""

import time
from typing import NamedTuple


class WorkerStatus(NamedTuple):
    messages: list[bytes]
    silent_seconds: dict[int, float]  # since each worker's last heartbeat
    unreachable: dict[int, dict[str, float]]  # for how long each worker has had no answer from other nodes, by their id
    started: set[int]  # those that have joined the process group
    finished: set[int]


class WorkerMonitor:
    def __init__(self) -> None:
        self._messages: list[bytes] = []
        self._heartbeats: dict[int, float] = {}
        self._unreachable: dict[int, dict[str, float]] = {}
        self._started: set[int] = set()
        self._finished: set[int] = set()
        self._stop = False

    def is_alive(self) -> bool:
        return True

    def send(self, message: bytes) -> None:
        self._messages.append(message)

    def heartbeat(self, worker: int) -> bool:
        """Record that a worker is alive, and return whether it should stop."""
        self._heartbeats[worker] = time.monotonic()
        return self._stop

    def cannot_reach(self, worker: int, seconds_by_node: dict[str, float]) -> None:
        self._unreachable[worker] = seconds_by_node

    def start(self, worker: int) -> None:
        self._started.add(worker)

    def finish(self, worker: int) -> None:
        self._finished.add(worker)

    def poll(self, stop: bool) -> WorkerStatus:
        """Return the status, with the messages since the last call. `stop` is passed on at each next heartbeat."""
        messages, self._messages, self._stop = self._messages, [], stop
        silent = {worker: time.monotonic() - when for worker, when in self._heartbeats.items()}
        return WorkerStatus(messages, silent, self._unreachable, self._started, self._finished)
