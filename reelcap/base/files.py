"""Writing files safely, on a path or on S3: whole or not at all, by one command at a time, and never over a user's."""

import hashlib
import io
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from stat import S_ISREG
from tempfile import TemporaryDirectory
from typing import ClassVar, Self, TypeVar, cast

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location, S3Path
from reelcap.base.storage.folders import MARK, FolderKind
from reelcap.base.storage.lease import check_leases, is_lease, leased

UPLOAD_PART_BYTES = 16 << 20  # ten are in memory at a time
_guard: ContextVar[Callable[[], object]] = ContextVar("guard", default=check_leases)
AnyLocation = TypeVar("AnyLocation", bound=Location)
Model = TypeVar("Model", bound=BaseModel)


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


def refuse_disposable(output: Location) -> None:
    """Raise ReelcapError if `output` would be deleted when its Ray job ends."""
    if "/runtime_resources/working_dir_files/" in str(output.absolute()):
        raise ReelcapError(
            f"{output} lies in the job's copy of --working-dir, which Ray deletes: give an absolute path, or s3://"
        )


@contextmanager
def exclusive(folder: Location) -> Iterator[None]:
    """Create `folder` and keep other reelcap commands from writing it during the block. Raises if one is."""
    refuse_disposable(folder)
    if folder.is_file():
        raise ReelcapError(f"{folder} is a file; the output must be a folder")
    folder.mkdir(parents=True, exist_ok=True)
    lock = folder / ".lock"  # locking may overwrite it; reelcap's own is a lease or, on a path, empty
    is_taken = not is_lease(lock) if isinstance(lock, S3Path) else lock.exists() and size_of(lock) != 0
    if is_taken or lock.is_symlink():
        raise ReelcapError(f"{folder} already holds .lock, which is not from reelcap: choose another --out")
    with ExitStack() as held:
        try:
            held.enter_context(leased(lock) if isinstance(lock, S3Path) else FileLock(lock, timeout=0))
        except (Timeout, FileExistsError):
            raise ReelcapError(f"{folder} is being written by another reelcap command") from None
        yield


def size_of(path: Location) -> int | None:
    """Return the size in bytes, or None if there is no such file."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size if S_ISREG(status.st_mode) else None


def sha256_of(path: Location) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()


def has_sha256(path: Location, digest: str) -> bool:
    return path.is_file() and sha256_of(path) == digest


class DamagedDocument(ReelcapError):
    """A document is missing or unreadable, as opposed to out of reach, or from a later release."""


class Document(BaseModel):
    """A JSON file that says what a folder is. Readers refuse a version newer than `VERSION`."""

    FILE: ClassVar[str]
    KIND: ClassVar[str]
    VERSION: ClassVar[int] = 1

    @classmethod
    def load(cls, folder: Location) -> Self:
        """Read the folder's document. Raises DamagedDocument, or ReelcapError if a later release wrote it."""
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
        fields = {"format_version": self.VERSION, **MARK, **self.model_dump(mode="json")}
        with staged_file(folder / self.FILE) as scratch:
            scratch.write_text(json.dumps(fields, indent=1, ensure_ascii=False), encoding="utf-8")


def load_if_intact(kind: type[Model], file: Location) -> Model | None:
    """Read a JSON file whose content can be made again. Returns None if it is missing or damaged."""
    try:
        return kind.model_validate_json(file.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
