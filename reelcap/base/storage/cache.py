"""A bounded cache on this node's disk for what is read from S3. Processes share it; the longest unused goes first."""

import hashlib
import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock

from reelcap.base.errors import ReelcapError

DEFAULT_GB = 10
_SLACK = 0.1  # of the limit: what a process may add before it measures the cache again
_ENTRY = re.compile(r"[0-9a-f]{32}|[0-9a-f]{64}")  # REELCAP_CACHE may name a folder that holds other files too


def cache_home() -> Path:
    return Path(os.environ.get("REELCAP_CACHE") or Path.home() / ".cache" / "reelcap").absolute()


class Cache:
    def __init__(self, folder: Path, limit_bytes: float) -> None:
        self.folder, self.limit_bytes = folder, limit_bytes
        self._allowance, self._lock = 0.0, Lock()

    def get(self, key: str, fetch: Callable[[], bytes], intact: Callable[[bytes], bool]) -> bytes | None:
        """None if what is fetched is not intact. A cache that is damaged or cannot be written only costs time."""
        name = hashlib.sha256(key.encode()).hexdigest()
        path = self.folder / name[:2] / name
        with suppress(OSError):
            if intact(data := path.read_bytes()):
                os.utime(path)
                return data
        if not intact(data := fetch()):
            return None
        if len(data) <= self.limit_bytes / 2:
            with suppress(OSError):
                self._keep(path, data)
        return data

    def _keep(self, path: Path, data: bytes) -> None:
        with self._lock:
            self._allowance -= len(data)
            if self._allowance < 0:
                self._shrink((1 - _SLACK) * self.limit_bytes - len(data))
                self._allowance = _SLACK * self.limit_bytes
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(uuid.uuid4().hex)
        scratch.write_bytes(data)
        scratch.replace(path)

    def _shrink(self, room: float) -> None:
        entries = []
        for path in (path for path in self.folder.glob("??/*") if _ENTRY.fullmatch(path.name)):
            with suppress(FileNotFoundError):  # another process got there first
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                path.unlink(missing_ok=True)


@cache
def node_cache() -> Cache:
    size = os.environ.get("REELCAP_CACHE_GB") or DEFAULT_GB
    try:
        return Cache(cache_home() / "s3", float(size) * 1e9)
    except ValueError:
        raise ReelcapError(f"REELCAP_CACHE_GB is a number of gigabytes, such as 10, not {size}") from None
