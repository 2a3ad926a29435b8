"""Files that appear whole or not at all, and documents that carry a format version."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from reelcap.errors import ReelcapError


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds."""
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """Yield an empty scratch folder that replaces `path` if the block succeeds."""
    scratch, previous = (path.with_name(f".{path.name}.{state}") for state in ("partial", "previous"))
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        if path.exists():
            shutil.rmtree(previous, ignore_errors=True)
            path.rename(previous)
        scratch.rename(path)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create `folder` and keep other reelcap commands from writing it during the block."""
    if folder.exists() and not folder.is_dir():
        raise ReelcapError(f"{folder} is a file; the output must be a folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise ReelcapError(f"{folder} is being written by another reelcap command") from None
    with lock:
        yield


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Document(BaseModel):
    """A JSON file that says what a folder is. Readers refuse a version newer than `VERSION`."""

    FILE: ClassVar[str]
    KIND: ClassVar[str]
    VERSION: ClassVar[int] = 1

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / cls.FILE
        if not path.is_file():
            cause = f"it has no {cls.FILE}" if folder.exists() else "it does not exist"
            raise ReelcapError(f"{folder} is not a {cls.KIND}: {cause}")
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["format_version"]) > cls.VERSION:
                raise ReelcapError(f"{path} has format version {version}, above {cls.VERSION}: upgrade reelcap")
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise ReelcapError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        except (ValueError, KeyError, TypeError):
            raise ReelcapError(f"{path} is damaged, or was not written by reelcap") from None

    def save(self, folder: Path) -> None:
        fields = {"format_version": self.VERSION, **self.model_dump(mode="json")}
        with staged_file(folder / self.FILE) as scratch:
            scratch.write_text(json.dumps(fields, indent=1, ensure_ascii=False), encoding="utf-8")
