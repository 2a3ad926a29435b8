"""One writer for a folder on S3. The holder keeps rewriting an object; one that stands still may be taken over."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from reelcap.base.errors import ReelcapError
from reelcap.base.storage.s3 import Overtaken, S3Path

RENEW_SECONDS, EXPIRY_SECONDS = 3.0, 20.0
_lost: set[S3Path] = set()


def check_leases() -> None:
    """A command that was out of touch for long may have been replaced by another, and must then write no more."""
    for lock in _lost.copy():
        raise ReelcapError(f"another reelcap command has taken over {lock.parent}")


def is_lease(lock: S3Path) -> bool:
    """Whether the object is missing or holds what `leased` writes: two random UUIDs."""
    content, version = _read(lock)
    halves = content[:16], content[16:]
    return version is None or all(len(half) == 16 and uuid.UUID(bytes=half).version == 4 for half in halves)


@contextmanager
def leased(lock: S3Path) -> Iterator[None]:
    """Raises Overtaken if another command holds the lease."""
    holder, released = uuid.uuid4().bytes, Event()
    _write(lock, holder, _abandoned_version(lock))
    if not _read(lock)[0].startswith(holder):
        raise Overtaken

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(ReelcapError):  # an outage, which the command meets too
                content, version = _read(lock)
                if not content.startswith(holder):
                    _lost.add(lock)
                    return
                _write(lock, holder, version)

    renewing = Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        released.set()
        renewing.join(RENEW_SECONDS)
        _lost.discard(lock)
        if not renewing.is_alive() and _read(lock)[0].startswith(holder):
            lock.unlink()


def _abandoned_version(lock: S3Path) -> str | None:
    version, expiry = _read(lock)[1], time.monotonic() + EXPIRY_SECONDS
    while version and time.monotonic() < expiry:
        time.sleep(RENEW_SECONDS / 4)
        if (now := _read(lock)[1]) not in (None, version):
            raise Overtaken
        version = now
    return version


def _read(lock: S3Path) -> tuple[bytes, str | None]:
    try:
        return lock.read_with_version()
    except FileNotFoundError:
        return b"", None


def _write(lock: S3Path, holder: bytes, version: str | None) -> None:
    """A retried write can be overtaken by its own first try, so only reading tells who holds the lease."""
    with suppress(Overtaken, FileNotFoundError):
        lock.write_if(holder + uuid.uuid4().bytes, version)
