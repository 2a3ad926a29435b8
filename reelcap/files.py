"""Files that appear whole or not at all, on a path or on S3, and documents that carry a format version."""

import hashlib
import io
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from reelcap.errors import ReelcapError
from reelcap.storage import Location, S3Path
from reelcap.storage.lease import check_leases, leased
from reelcap.storage.s3 import Overtaken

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
    try:
        yield scratch
        _sync(scratch)
        _guard.get()()
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def staged_folder(path: Location) -> Iterator[Path]:
    """Yield an empty scratch folder that replaces `path` if the block succeeds."""
    if isinstance(path, S3Path):
        with _uploading(path) as folder:
            yield folder
        return
    scratch, previous = (path.with_name(f".{path.name}.{state}") for state in ("partial", "previous"))
    _guard.get()()
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        for file in scratch.iterdir():
            _sync(file)
        _guard.get()()
        if path.exists():
            shutil.rmtree(previous, ignore_errors=True)
            path.rename(previous)
        scratch.rename(path)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def undo_half_replacement(path: Location) -> None:
    """A kill between the two renames of `staged_folder` leaves the old folder under another name."""
    if isinstance(path, Path) and not path.exists() and (previous := path.with_name(f".{path.name}.previous")).exists():
        previous.rename(path)


@contextmanager
def _uploading(folder: S3Path) -> Iterator[Path]:
    """S3 cannot rename a folder. Its document goes last, so a new folder counts as unfinished until then.

    A model that is replaced differs in its weights, which change at once, and in the scores that its document gives.
    """
    with TemporaryDirectory(prefix="reelcap-") as scratch:
        yield Path(scratch)
        for file in sorted(Path(scratch).iterdir(), key=lambda file: file.suffix == ".json"):
            _guard.get()()
            (folder / file.name).upload(file)


def _sync(file: Path) -> None:
    """A machine that vanishes takes its unwritten pages along."""
    with file.open("rb") as stream:
        os.fsync(stream.fileno())


def write_file(path: Location, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with staged_file(path) as scratch:
        scratch.write_bytes(data)


def remove_folder(folder: Location) -> None:
    _guard.get()()
    if isinstance(folder, S3Path):
        folder.remove_tree()
    elif folder.exists():
        shutil.rmtree(folder)


def refuse_disposable(output: Location) -> None:
    if "/runtime_resources/working_dir_files/" in str(output.absolute()):
        raise ReelcapError(
            f"{output} lies in the job's copy of --working-dir, which Ray deletes: give an absolute path, or s3://"
        )


def output_file(file: Location, is_ours: Callable[[bytes], bool]) -> Location:
    """Raise unless `file` can be written. One that exists is replaced only if its first bytes pass `is_ours`."""
    refuse_disposable(file)
    if file.is_dir() or (isinstance(file, Path) and not file.parent.is_dir()):
        raise ReelcapError(f"cannot write {file}: it must name a file in a folder that exists")
    if isinstance(file, Path) and file.exists() and not file.is_file():
        raise ReelcapError(f"cannot write {file}: it is not a plain file")
    if size_of(file):
        with io.BytesIO(file.read_bytes(0, 1024)) if isinstance(file, S3Path) else file.open("rb") as stream:
            if not is_ours(stream.read(1024)):
                raise ReelcapError(f"{file} exists, and would be lost: choose another name, or delete it")
    return file


@contextmanager
def exclusive(folder: Location) -> Iterator[None]:
    """Create `folder` and keep other reelcap commands from writing it during the block."""
    refuse_disposable(folder)
    if folder.is_file():
        raise ReelcapError(f"{folder} is a file; the output must be a folder")
    folder.mkdir(parents=True, exist_ok=True)
    lock = folder / ".lock"
    with ExitStack() as held:
        try:
            held.enter_context(leased(lock) if isinstance(lock, S3Path) else FileLock(lock, timeout=0))
        except (Timeout, Overtaken):
            raise ReelcapError(f"{folder} is being written by another reelcap command") from None
        yield


def size_of(path: Location) -> int | None:
    """None if there is no such file."""
    if isinstance(path, S3Path):
        return path.size()
    return path.stat().st_size if path.is_file() else None


def sha256_of(path: Location) -> str:
    if isinstance(path, S3Path):
        return path.sha256()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def has_sha256(path: Location, digest: str) -> bool:
    return path.is_file() and sha256_of(path) == digest


class DamagedDocument(ReelcapError):
    """It is missing or unreadable, as opposed to out of reach, or from a later release."""


class Document(BaseModel):
    """A JSON file that says what a folder is. Readers refuse a version newer than `VERSION`."""

    FILE: ClassVar[str]
    KIND: ClassVar[str]
    VERSION: ClassVar[int] = 1

    @classmethod
    def load(cls, folder: Location) -> Self:
        path = folder / cls.FILE
        if not path.is_file():
            cause = f"it has no {cls.FILE}" if folder.exists() else "it does not exist"
            raise DamagedDocument(f"{folder} is not a {cls.KIND}: {cause}")
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["format_version"]) > cls.VERSION:
                raise ReelcapError(f"{path} has format version {version}, above {cls.VERSION}: upgrade reelcap")
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise DamagedDocument(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        except (ValueError, KeyError, TypeError):
            raise DamagedDocument(f"{path} is damaged, or was not written by reelcap") from None

    def save(self, folder: Location) -> None:
        fields = {"format_version": self.VERSION, **self.model_dump(mode="json")}
        with staged_file(folder / self.FILE) as scratch:
            scratch.write_text(json.dumps(fields, indent=1, ensure_ascii=False), encoding="utf-8")
