"""Writing a command's result to a file that the user names, without losing what the user keeps there."""

import hashlib
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import TypeVar, cast

from reelcap.base.errors import ReelcapError
from reelcap.base.files.atomic import write_file
from reelcap.base.files.hashes import sha256_of, size_of
from reelcap.base.files.locks import refuse_disposable
from reelcap.base.storage import Location

AnyLocation = TypeVar("AnyLocation", bound=Location)


def output_file(file: AnyLocation, is_ours: Callable[[bytes], bool]) -> AnyLocation:
    """Return the file to write, following any link. Raise if its first bytes fail `is_ours`, or it was edited."""
    refuse_disposable(file)
    if file.is_symlink():
        file = cast(AnyLocation, file.resolve())
    if file.is_dir() or (isinstance(file, Path) and not file.parent.is_dir()):
        raise ReelcapError(f"cannot write {file}: it must name a file in a folder that exists")
    if file.exists() and not file.is_file():
        raise ReelcapError(f"cannot write {file}: it is not a plain file")
    if size_of(file):
        with file.open("rb") as stream:
            if not is_ours(stream.read(1024)):
                raise ReelcapError(f"{file} exists, and would be lost: choose another name, or delete it")
        if _checksum_file(file).is_file() and not _is_as_written(file):
            raise ReelcapError(f"{file} has been edited, and would be lost: choose another name, or delete it")
    return file


def write_result(file: Location, content: bytes) -> None:
    """Write a file that a later command may replace, with a hidden checksum by which `output_file` notices edits.

    An old file that is not known to be unedited is first copied to `NAME.~N~`, as `cp --backup` does.
    """
    if size_of(file) and not _is_as_written(file) and (old := file.read_bytes()) != content:
        backups = (file.parent / f"{file.name}.~{number}~" for number in count(1))
        write_file(next(backup for backup in backups if not backup.exists()), old)
    _checksum_file(file).unlink(missing_ok=True)  # after a kill, an old one would look like an edit
    write_file(file, content)
    write_file(_checksum_file(file), hashlib.sha256(content).hexdigest().encode())


def _is_as_written(file: Location) -> bool:
    checksum = _checksum_file(file)
    return checksum.is_file() and checksum.read_bytes() == sha256_of(file).encode()


def _checksum_file(file: Location) -> Location:
    return file.parent / f".{file.name}.reelcap-sha256"
