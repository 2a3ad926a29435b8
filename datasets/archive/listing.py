"""Listing the media in files, folders, S3 prefixes, tables of paths and tars, without holding the list."""

import os
import posixpath
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import locate
from reelcap.base.storage.s3 import CONNECTIONS
from reelcap.datasets.archive.tables import TABLE_EXTENSIONS, Row, has_times, media_of, table_rows
from reelcap.datasets.media.files import Extent, MediaError, find_in_tar, find_media, find_on_s3, read_members, walk
from reelcap.datasets.media.remote import LocalCopy, ObjectReader, S3Object, is_s3, list_objects
from reelcap.datasets.shards.prefetch import DECODE_THREADS, prefetch


class Listed(NamedTuple):
    """A file to caption or, with `error`, one that cannot be."""

    media: str  # as the user would name it
    state: str = ""  # it changes when the file does
    extent: Extent | None = None
    error: str | None = None

    @property
    def address(self) -> str:
        """The same from any folder, and for any spelling of the path."""
        return self.media if is_s3(self.media) else os.path.abspath(self.media)  # noqa: PTH100 (it drops `..`)


def list_media(names: Iterable[str], extensions: tuple[str, ...]) -> Iterator[Listed]:
    """Yield every file in order. `extensions` are those to look for in folders and tars.

    Raises ReelcapError for a table that cannot be read, or a bucket that cannot be reached.
    """
    for name in names:
        is_empty = True
        for listed in _unpacked(_named_by(name, extensions), extensions):
            is_empty = False
            yield listed
        if is_empty:
            yield Listed(name, error=f"it holds no {', '.join(extensions[:2])} or similar files")


def find_file(name: str) -> Listed:
    """Look up one file, object or member of a tar."""
    try:
        if is_s3(name):
            extent = find_on_s3(name)
        elif "://" in name and not os.path.lexists(name):
            return Listed(name, error="only paths and s3:// addresses are read")
        elif not (extent := find_in_tar(name)):
            status = os.stat(name)  # noqa: PTH116 (an empty Path is the current folder)
            if not S_ISREG(status.st_mode):
                return Listed(name, error="not a file")
            return Listed(
                name, f"{status.st_size} {status.st_mtime_ns}", Extent(Path(name).absolute(), 0, status.st_size)
            )
    except (FileNotFoundError, NotADirectoryError, ValueError):
        extent = None
    except (OSError, ReelcapError) as error:
        return Listed(name, error=reason_of(error))
    return Listed(name, _state(extent.holder), extent) if extent else Listed(name, error="file not found")


def reason_of(error: Exception) -> str:
    return error.reason if isinstance(error, MediaError) else getattr(error, "strerror", None) or str(error)


def _state(holder: Path | S3Object) -> str:
    return holder.etag if isinstance(holder, S3Object) else find_file(str(holder)).state


def _named_by(name: str, extensions: tuple[str, ...]) -> Iterator[Listed]:
    wanted, is_table = (*extensions, ".tar"), name.lower().endswith(TABLE_EXTENSIONS)
    if is_s3(name):
        locate(name)  # it raises at once if the server or the bucket is not there
        name = f"s3://{name[len('s3://') :]}"
        if name.endswith("/") or "/" not in name[len("s3://") :] or not find_on_s3(name, endings=()):
            prefix = f"{name.rstrip('/')}/"
            objects = (one for one in list_objects(prefix) if _is_wanted(one.address[len(prefix) :], wanted))
            yield from (Listed(one.address, one.etag, Extent(one, 0, one.size)) for one in objects)
            return
    elif name and os.path.isdir(name):  # noqa: PTH112 (Path's raises on long names)
        for found in walk(Path(name)):
            if isinstance(found, MediaError):
                yield Listed(str(found.path), error=found.reason)
            elif found.suffix.lower() in wanted:
                yield find_file(str(found))
        return
    listed = find_file(name)
    yield from _in_table(listed) if is_table and not listed.error else [listed]


def _is_wanted(name: str, extensions: tuple[str, ...]) -> bool:
    return name.lower().endswith(extensions) and not any(part.startswith(".") for part in name.split("/"))


def open_table(table: Listed) -> Iterator[Row]:
    """Yield the rows of a table on a path or S3. Raises ReelcapError if it cannot be read."""
    if not table.extent:
        raise ReelcapError(f"{table.media}: {table.error}")
    holder, _, size = table.extent
    copy = LocalCopy.of(ObjectReader(holder), 0, size) if isinstance(holder, S3Object) else None
    yield from table_rows(copy.path if copy else Path(table.media), table.media)


def _in_table(table: Listed) -> Iterator[Listed]:
    def names() -> Iterator[str]:
        for row in open_table(table):
            if has_times(row):
                raise ReelcapError(
                    f"{row[0]}: a row's times are not read; list whole files, and add --shots or --window"
                )
            if name := media_of(row):
                yield name
            elif any(cell not in (None, "") for cell in row[1].values()):
                raise ReelcapError(f"{row[0]}: the row names no file; fill it in, or delete it")

    look_up = partial(find_beside, folders=[posixpath.dirname(table.media), ""])
    yield from prefetch(look_up, names(), threads=CONNECTIONS, ahead=CONNECTIONS)


def find_beside(name: str, folders: Sequence[str]) -> Listed:
    """Look for a file that a table names in each of `folders`. It may be spelt as annotations may."""
    tried = []
    for folder in [""] if "://" in name else folders:
        tried.append(find_file(posixpath.join(folder, name)))
        if tried[-1].error and not is_s3(tried[-1].media):
            with suppress(ValueError):  # a NUL
                if spelt := find_media(Path(folder), name):
                    return find_file(str(spelt))
        if not tried[-1].error:
            return tried[-1]
    return tried[0]


def _unpacked(files: Iterator[Listed], extensions: tuple[str, ...]) -> Iterator[Listed]:
    """Replace each tar by its members. Several are read at once, as each header on S3 may cost a request."""
    reading: deque[Future[list[Listed]]] = deque()
    with ThreadPoolExecutor(DECODE_THREADS) as pool:
        for file in chain(files, [None]):
            is_tar = file and not file.error and file.media.lower().endswith(".tar")
            while len(reading) > (DECODE_THREADS if is_tar else 0):
                yield from reading.popleft().result()
            if file and is_tar:
                reading.append(pool.submit(_members, file, extensions))
            elif file:
                yield file


def _members(tar: Listed, extensions: tuple[str, ...]) -> list[Listed]:
    assert tar.extent
    if tar.extent.start:
        return [Listed(tar.media, error="a tar inside a tar is not read")]
    try:
        members = read_members(holder := tar.extent.holder)
    except (OSError, ReelcapError) as error:
        return [Listed(tar.media, error=reason_of(error))]
    return [
        Listed(f"{tar.media}/{name}", tar.state, Extent(holder, member.offset_data, member.size))
        for name, member in members.items()
        if _is_wanted(name, extensions)
    ]
