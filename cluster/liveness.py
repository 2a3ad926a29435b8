"""Whether a Ray process is alive, found without its Python: a library may hold the GIL for many seconds."""

import socket
import time
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

PING_SECONDS = 1.0
Endpoint = tuple[str, int]  # the host and port of a gRPC server, which every raylet and Ray worker has
Name = TypeVar("Name", bound=Hashable)


def ping(endpoint: Endpoint) -> bool:
    """Return whether the server greets a new connection, or closes it. A frozen process's kernel only accepts it."""
    try:
        with socket.create_connection(endpoint, PING_SECONDS) as connection:
            connection.shutdown(socket.SHUT_WR)  # a server with TLS would wait for us to speak first
            connection.recv(1024)
    except ConnectionResetError:
        return True
    except OSError:
        return False
    return True


def unanswered(endpoints: Mapping[Name, Endpoint]) -> list[Name]:
    """Ping the servers at the same time, and return the names of those that do not answer."""
    with ThreadPoolExecutor(len(endpoints) or 1) as pool:
        return [name for name, alive in zip(endpoints, pool.map(ping, endpoints.values()), strict=True) if not alive]


class Silences(Generic[Name]):
    """Times how long servers fail to answer. Time in which the caller sent no ping starts no silence."""

    def __init__(self) -> None:
        self._since: dict[Name, float] = {}

    def measure(self, endpoints: Mapping[Name, Endpoint]) -> dict[Name, float]:
        """Ping the servers, and return for each silent one the seconds since its first unanswered ping in a row."""
        started = time.monotonic()
        self._since = {name: self._since.get(name, started) for name in unanswered(endpoints)}
        return {name: time.monotonic() - since for name, since in self._since.items()}
