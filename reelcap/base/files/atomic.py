"""Writing files and folders that appear whole or not at all, on a path or on S3."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location, S3Path
from reelcap.base.storage.folders import FolderKind
from reelcap.base.storage.lease import check_leases

UPLOAD_PART_BYTES = 16 << 20  # ten are in memory at a time
_guard: ContextVar[Callable[[], object]] = ContextVar("guard", default=check_leases)


@contextmanager
def guarding_writes(guard: Callable[[], object]) -> Iterator[None]:
    """Call `guard` just before each change to a stored file. It raises if this process may write no more."""
    token = _guard.set(guard)
    try:
        yield
    finally:
        _guard.reset(token)


@contextmanager
def staged_file(path: Location) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds."""
    if isinstance(path, S3Path):
        with _uploading(path.parent) as folder:
            yield folder / path.name
        return
    scratch = path.with_name(f".{path.name}.partial")
    scratch.unlink(missing_ok=True)
    try:
        yield scratch
        _sync(scratch)
        _guard.get()()
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def staged_folder(path: Location) -> Iterator[Path]:
    """Yield an empty scratch folder whose files replace those of `path` if the block succeeds. Other files stay."""
    if isinstance(path, S3Path):
        with _uploading(path) as folder:
            yield folder
        return
    if path.is_symlink() or path.is_file():
        raise ReelcapError(f"cannot write the folder {path}: a file or a link has its name; move that away")
    scratch = path.with_name(f".{path.name}.partial")
    _guard.get()()
    settle_replacement(path)
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        for file in scratch.iterdir():
            _sync(file)
        _guard.get()()
        if path.exists():
            path.rename(_previous(path))
        scratch.rename(path)
        settle_replacement(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def settle_replacement(path: Location) -> None:
    """Move back whatever `staged_folder` set aside and did not replace: the user's files or, after a kill, all."""
    if isinstance(path, S3Path) or not (previous := _previous(path)).is_dir() or previous.is_symlink():
        return
    if not path.exists():
        previous.rename(path)
        return
    for entry in list(previous.iterdir()):
        if not os.path.lexists(path / entry.name):
            entry.rename(path / entry.name)
    shutil.rmtree(previous, ignore_errors=True)


def _previous(path: Path) -> Path:
    return path.with_name(f".{path.name}.previous")


@contextmanager
def _uploading(folder: S3Path) -> Iterator[Path]:
    """Yield a scratch folder, then upload its files. The JSON document goes last, and marks the folder as finished.

    S3 cannot rename a folder. A model that is replaced differs in its weights, which change at once,
    and in the scores that its document gives.
    """
    with TemporaryDirectory(prefix="reelcap-") as scratch:
        yield Path(scratch)
        for file in sorted(Path(scratch).iterdir(), key=lambda file: file.suffix == ".json"):
            _guard.get()()
            folder.fs.put_file(file, (folder / file.name).path, chunksize=UPLOAD_PART_BYTES)


def _sync(file: Path) -> None:
    """Flush a file to the disk, so that it survives a crash of the machine."""
    with file.open("rb") as stream:
        os.fsync(stream.fileno())


def write_file(path: Location, data: bytes) -> None:
    """Write a file whole or not at all, and create its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with staged_file(path) as scratch:
        scratch.write_bytes(data)


def remove_own_files(folder: Location, kind: FolderKind) -> None:
    """Delete the files that `kind` names, and the folder if that empties it. A linked folder is left alone."""
    _guard.get()()
    if folder.is_symlink():
        return
    for file in kind.own_paths(folder):
        file.unlink(missing_ok=True)
    with suppress(OSError):  # it holds the user's files
        folder.rmdir()
