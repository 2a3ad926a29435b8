"""What a build stores for the next one: its options, its finished shards, the splits, and files staged to move in."""

import json
import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, TypeAdapter

from reelcap.base.files import Document, staged_file, write_file
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.base.storage.folders import BUILD_STATE, LEFT_OUT, MARK, SHARDS
from reelcap.datasets.shards.manifest import (
    Manifest,
    Shard,
    Skipped,
    captions_file,
    index_file,
    previews_file,
    tar_file,
    tokenizer_file,
)
from reelcap.datasets.shards.splits import SplitRecord
from reelcap.datasets.spill import IN_ORDER, SpillList

record_file = f"{BUILD_STATE}/{{}}.json".format
SHARD_FILES = tar_file, index_file, captions_file, previews_file, record_file  # each maps a shard's name to a file's


class BuildConfig(Document):
    """What a folder is built with. Its encoder and frames never change."""

    FILE: ClassVar[str] = SHARDS.document
    KIND: ClassVar[str] = "shard folder"
    VERSION: ClassVar[int] = 2

    visual: VisualSpec
    vocab_size: int | None
    # Version 1 has neither.
    roots: list[str] | None = None  # of the media or features
    shards: tuple[str, ...] = ()


@dataclass(frozen=True)
class SplitHistory:
    """The split of every clip that was ever built into the folder. The file has a line for each, after their number."""

    FILE: ClassVar[str] = f"{BUILD_STATE}/splits.jsonl"
    _RECORD: ClassVar = TypeAdapter(SplitRecord)

    clips: Sequence[SplitRecord]

    @classmethod
    def load(cls, folder: Location) -> Self | None:
        """Returns None if the file is missing, cut or damaged."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError), (folder / cls.FILE).open("rb") as file:
            count = json.loads(file.readline())["clips"]
            clips = SpillList(map(cls._RECORD.validate_json, file), IN_ORDER)
            return cls(clips) if len(clips) == count else None
        return None

    def save(self, folder: Location) -> None:
        with staged_file(folder / self.FILE) as scratch, scratch.open("wb") as file:
            file.write(json.dumps({**MARK, "clips": len(self.clips)}).encode() + b"\n")
            file.writelines(self._RECORD.dump_json(record) + b"\n" for record in self.clips)


class ShardRecord(BaseModel):
    """Written once a shard is finished. Those of format version 1 do not say what the shard was made from."""

    shard: Shard
    skipped: list[Skipped] = []
    inputs_sha256: str | None = None  # of its clips' text and files
    contents: list[str | None] | None = None  # the hash of each sample's file
    decoder: int = 1  # another version may give other frames for the same file


class Replacement(Document):
    """The staged files to move in, and the old ones to delete. Once it is written, any later build carries it out."""

    FILE: ClassVar[str] = "replacement.json"
    KIND: ClassVar[str] = "finished rebuild"

    moved: list[str]
    removed: list[str]


def staging_folder(out: Location) -> Location:
    """Where a rebuild writes. Until all its files are there, the old folder stays whole."""
    return out / BUILD_STATE / "next"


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
