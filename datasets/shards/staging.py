"""Replacing files of a shard folder together. Until all the new ones are written aside, the old folder stays whole."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from reelcap.base.files import Document, write_file
from reelcap.base.storage import Location
from reelcap.datasets.shards.manifest import Manifest

_SHARD = r"(train|val|test)-\d{5,}"
_STAGED = {  # the files that a rebuild writes in each folder, the staging folder itself last
    "index": rf"{_SHARD}\.json",
    "captions": rf"{_SHARD}\.jsonl",
    "previews": rf"{_SHARD}\.zip",
    "receipts": rf"({_SHARD}|splits)\.json",
    "": rf"{_SHARD}\.tar|tokenizer\..+\.model|(manifest|build|replacement)\.json|left-out\.jsonl",
}


class Replacement(Document):
    """Written last. From then on, the replacement is finished by whichever build comes next."""

    FILE: ClassVar[str] = "replacement.json"
    KIND: ClassVar[str] = "finished rebuild"

    moved: list[str]
    removed: list[str]


def staging_folder(out: Location) -> Location:
    return out / "receipts" / "next"


def replace_files(out: Location, moved: Iterable[str], removed: Iterable[str]) -> None:
    """Move these files and the manifest from the staging folder into `out`, and delete those."""
    Replacement(moved=list(moved), removed=list(removed)).save(staging_folder(out))
    finish_replacement(out)


def finish_replacement(out: Location) -> None:
    """Carry out a replacement that was decided, if there is one. It may be interrupted and called again."""
    staging = staging_folder(out)
    if not (staging / Replacement.FILE).is_file():
        return
    if (staging / Manifest.FILE).is_file():
        replacement = Replacement.load(staging)
        (out / Manifest.FILE).unlink(missing_ok=True)
        for name in replacement.removed:
            (out / name).unlink(missing_ok=True)
        for name in (*replacement.moved, Manifest.FILE):
            _move(staging / name, out / name)
    (staging / Replacement.FILE).unlink()
    discard_staging(out)


def discard_staging(out: Location) -> None:
    """Delete what an abandoned rebuild left. It holds no last copy, as the old shards were never touched."""
    staging = staging_folder(out)
    for folder, own in ((staging / name if name else staging, own) for name, own in _STAGED.items()):
        entries: Iterable[Location] = folder.iterdir() if folder.is_dir() else ()
        for file in list(entries):
            if re.fullmatch(rf"{own}|\.({own})\.partial", file.name) and file.is_file():
                file.unlink()
        with suppress(OSError):  # it holds a user's file, or is a link
            folder.rmdir()


def _move(file: Location, to: Location) -> None:
    if not file.is_file():  # moved before an interruption
        return
    if isinstance(file, Path) and isinstance(to, Path):
        to.parent.mkdir(exist_ok=True)
        file.replace(to)
    else:
        write_file(to, file.read_bytes())
        file.unlink()
