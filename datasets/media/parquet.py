"""The rows of a Parquet file, and the media whose bytes it holds. Those are named by their content."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from reelcap.base.errors import ReelcapError

MAX_GROUP_BYTES = 2_000_000_000  # of a row group, unpacked
BATCH_BYTES, BATCH_ROWS = 16_000_000, 64
KEY_DIGITS = 16


def parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    """Yield each row, holding few at a time. Raises ReelcapError if the file is damaged or a row group too large."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
            if any(group.total_byte_size > MAX_GROUP_BYTES for group in groups):
                raise ReelcapError(f"{path}: a row group unpacks to over {MAX_GROUP_BYTES:,} bytes; write smaller ones")
            for at, group in enumerate(groups):
                fitting = BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
                for batch in file.iter_batches(min(max(fitting, 1), BATCH_ROWS), [at], use_threads=False):
                    yield from batch.to_pylist(maps_as_pydicts="strict")
    except (pyarrow.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
        raise ReelcapError(f"{path}: cut short or not a Parquet file ({str(error)[:200]})") from None


def content_key(data: bytes) -> str:
    """A row's number would not do: inserting a row would give one clip's name, and so its split, to another."""
    return hashlib.sha256(data).hexdigest()[:KEY_DIGITS]


class Unpacked:
    """Media copied out of Parquet files, into one temporary file that has no name and so goes with the process.

    Parquet is read a row group at a time, and a build asks for clips in shuffled order. So a file is unpacked whole,
    when the first of its clips is asked for.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spool: IO[bytes] | None = None
        self._extents: dict[tuple[Path, object], dict[str, tuple[int, int]]] = {}  # offset and size, by content key

    def read(self, path: Path, state: object, key: str) -> bytes | None:
        """Return the media with this key, or None. `state` changes with the file.

        Raises ReelcapError if the file is damaged, or the temporary folder is full.
        """
        with self._lock:
            try:
                spool = self._spool = self._spool or tempfile.TemporaryFile(prefix="reelcap-")  # noqa: SIM115
                if (extents := self._extents.get((path, state))) is None:
                    extents = self._extents[path, state] = _unpack(path, spool)
                if key not in extents:
                    return None
                offset, size = extents[key]
                spool.seek(offset)
                return spool.read(size)
            except OSError as error:
                raise no_room(path, error) from None

    def close(self) -> None:
        """Free the disk. A later `read` unpacks again."""
        with self._lock, suppress(OSError):  # a full disk fails the last flush too
            spool, self._spool, self._extents = self._spool, None, {}
            if spool:
                spool.close()


UNPACKED = Unpacked()


def no_room(path: Path, error: OSError) -> ReelcapError:
    return ReelcapError(
        f"{path}: cannot unpack its media into {tempfile.gettempdir()} ({error.strerror}); "
        "set TMPDIR to a folder with room for them"
    )


def _unpack(path: Path, spool: IO[bytes]) -> dict[str, tuple[int, int]]:
    extents = {}
    spool.seek(0, os.SEEK_END)
    for row in parquet_rows(path):
        for data in _bytes_in(row):
            if (key := content_key(data)) not in extents:
                extents[key] = spool.tell(), spool.write(data)
    spool.flush()
    return extents


def _bytes_in(value: object) -> Iterator[bytes]:
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _bytes_in(member)
