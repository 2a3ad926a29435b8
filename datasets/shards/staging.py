"""Replacing files of a shard folder together. Until all the new ones are written aside, the old folder stays whole."""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from reelcap.base.files import Document, write_file
from reelcap.base.storage import Location
from reelcap.base.storage.folders import BUILD_STATE, LEFT_OUT
from reelcap.datasets.shards.build_state import SHARD_FILES, BuildConfig, SplitHistory
from reelcap.datasets.shards.manifest import Manifest, tokenizer_file


class Replacement(Document):
    """Written last. From then on, the replacement is finished by whichever build comes next."""

    FILE: ClassVar[str] = "replacement.json"
    KIND: ClassVar[str] = "finished rebuild"

    moved: list[str]
    removed: list[str]


def staging_folder(out: Location) -> Location:
    return out / BUILD_STATE / "next"


def replace_files(out: Location, *, moved: Iterable[str], removed: Iterable[str]) -> None:
    """Move the files `moved` and the manifest from the staging folder into `out`, and delete `removed` there."""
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
    names = [file("SHARD") for file in SHARD_FILES]
    names += [tokenizer_file("LANG"), LEFT_OUT, Manifest.FILE, BuildConfig.FILE, SplitHistory.FILE, Replacement.FILE]
    own = "|".join(map(re.escape, names)).replace("SHARD", r"(train|val|test)-\d{5,}").replace("LANG", ".+")
    for parent in sorted({posixpath.dirname(name) for name in names}, reverse=True):  # the staging folder itself last
        folder = staging / parent if parent else staging
        entries: Iterable[Location] = folder.glob("*")
        for file in list(entries):
            name = re.sub(r"^\.(.+)\.partial$", r"\1", file.name)
            if re.fullmatch(own, posixpath.join(parent, name)) and file.is_file():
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
