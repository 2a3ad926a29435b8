"""One writer for a folder on S3. The holder keeps rewriting an object; one that stands still may be taken over."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from reelcap.base.errors import ReelcapError
from reelcap.base.storage.s3 import S3Path

RENEW_SECONDS, EXPIRY_SECONDS = 3.0, 20.0
_lost: set[S3Path] = set()


def check_leases() -> None:
    """Raise ReelcapError if another command has taken over one of this process's leases, as after a long outage."""
    for lock in _lost.copy():
        raise ReelcapError(f"another reelcap command has taken over {lock.parent}")


def is_lease(lock: S3Path) -> bool:
    """Whether the object is missing or holds what `leased` writes: two random UUIDs."""
    content, version = _read(lock)
    halves = content[:16], content[16:]
    return version is None or all(len(half) == 16 and uuid.UUID(bytes=half).version == 4 for half in halves)


@contextmanager
def leased(lock: S3Path) -> Iterator[None]:
    """Hold the lease during the block. Raises FileExistsError if another command holds it."""
    holder, released = uuid.uuid4().bytes, Event()
    _write(lock, holder, _abandoned_version(lock))
    if not _read(lock)[0].startswith(holder):
        raise FileExistsError(lock)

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
    """Wait for a lease to expire, and return its ETag, or None if there is none. Raises if it is renewed."""
    version, expiry = _read(lock)[1], time.monotonic() + EXPIRY_SECONDS
    while version and time.monotonic() < expiry:
        time.sleep(RENEW_SECONDS / 4)
        if (now := _read(lock)[1]) not in (None, version):
            raise FileExistsError(lock)
        version = now
    return version


def _read(lock: S3Path) -> tuple[bytes, str | None]:
    try:
        response = lock.fs.request("get_object", Bucket=lock.bucket, Key=lock.key)
    except FileNotFoundError:
        return b"", None
    return response["Body"].getvalue(), response["ETag"]


def _write(lock: S3Path, holder: bytes, version: str | None) -> None:
    """Write over that version only. A retry can fail on its own first try, so only a read tells who won."""
    condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
    with suppress(FileExistsError, FileNotFoundError):
        lock.fs.request("put_object", Bucket=lock.bucket, Key=lock.key, Body=holder + uuid.uuid4().bytes, **condition)
