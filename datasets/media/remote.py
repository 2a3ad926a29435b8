"""Media on S3. A key is used as it is written, whatever characters it holds."""

import io
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, NamedTuple

from reelcap.base.errors import ReelcapError
from reelcap.base.storage.cache import node_cache

_REQUEST_BYTES, _MOST_COPIES = 16 << 20, 128


class S3Object(NamedTuple):
    address: str  # s3://BUCKET/KEY
    size: int
    etag: str


def is_s3(address: str) -> bool:
    return bool(re.match("s3://", address, re.IGNORECASE))


def find_object(address: str, endings: tuple[str, ...] = ()) -> S3Object | None:
    """Return the object at `address` or, failing that, the first whose key adds one of the lower-case `endings`."""
    with suppress(FileNotFoundError):
        head = _request("head_object", address)
        return S3Object(address, head["ContentLength"], head["ETag"])
    others = list_objects(f"{address}.") if endings else ()
    return next((found for found in others if found.address[len(address) :].lower() in endings), None)


def list_objects(prefix: str) -> Iterator[S3Object]:
    """Yield the objects whose addresses start with `prefix`, in order, a page at a time."""
    onward: dict[str, str] = {}
    while True:
        page = _request("list_objects_v2", prefix, "Prefix", **onward)
        for row in page.get("Contents", ()):
            yield S3Object(f"s3://{page['Name']}/{row['Key']}", row["Size"], row["ETag"])
        if not page["IsTruncated"]:
            return
        onward = {"ContinuationToken": page["NextContinuationToken"]}


def _request(method: str, address: str, parameter: str = "Key", **options: str) -> Any:
    from reelcap.base.storage.s3_client import s3_client

    bucket, _, key = address[len("s3://") :].partition("/")
    return s3_client().request(method, Bucket=bucket, **{parameter: key}, **options)


class ObjectReader(io.RawIOBase):
    """Each read is one request. It raises OSError if the object has gone or changed."""

    def __init__(self, stored: S3Object) -> None:
        self._stored, self._position = stored, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._stored.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        address, size, etag = self._stored
        if (stop := min(size, self._position + len(buffer))) <= self._position:
            return 0
        data = _request("get_object", address, Range=f"bytes={self._position}-{stop - 1}", IfMatch=etag)["Body"]
        count = data.readinto(buffer)
        self._position += count
        return count


class LocalCopy:
    """A temporary file without a name, so a killed process leaves nothing. `path` works while this object lives."""

    def __init__(self) -> None:
        self._file = TemporaryFile(prefix="reelcap-", buffering=0)  # noqa: SIM115
        self.path, self.size = Path(f"/proc/{os.getpid()}/fd/{self._file.fileno()}"), 0

    def __del__(self) -> None:
        self._file.close()

    @classmethod
    def of(cls, source: IO[bytes] | io.RawIOBase, start: int, size: int) -> "LocalCopy":
        """Copy some bytes. Raises OSError if they cannot be read, and ReelcapError if there is no room for them."""
        copy = cls()
        source.seek(start)
        while copy.size < size:
            if not (data := source.read(min(_REQUEST_BYTES, size - copy.size))):
                raise OSError("cut short")
            try:
                with copy.path.open("ab") as file:
                    copy.size += file.write(data)
            except OSError as error:
                raise ReelcapError(f"cannot write in {gettempdir()} ({error}): make room, or set TMPDIR") from None
        return copy


_copies: OrderedDict[tuple[S3Object, int], LocalCopy] = OrderedDict()
_lock = threading.Lock()


def cached_copy(stored: S3Object, start: int, size: int) -> LocalCopy:
    """As `LocalCopy.of`, but the latest copies are kept, since a video may be asked for once for each of its parts."""
    with _lock:
        copy = _copies.pop((stored, start), None)
    copy = copy or LocalCopy.of(ObjectReader(stored), start, size)
    with _lock:
        _copies[stored, start] = copy
        while len(_copies) > _MOST_COPIES or sum(kept.size for kept in _copies.values()) > node_cache().limit_bytes:
            _copies.popitem(last=False)
    return copy
