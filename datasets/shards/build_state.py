"""What a build stores for the next one: its options, its finished shards and the split of each clip."""

from typing import ClassVar

from pydantic import BaseModel, ValidationError

from reelcap.base.files import Document
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.base.storage.folders import BUILD_STATE, SHARDS
from reelcap.datasets.shards.manifest import Shard, Skipped, captions_file, index_file, previews_file, tar_file
from reelcap.datasets.shards.splits import SplitRecord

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


class SplitHistory(Document):
    """The split of every clip that was ever built into the folder."""

    FILE: ClassVar[str] = f"{BUILD_STATE}/splits.json"
    KIND: ClassVar[str] = "shard folder"

    clips: list[SplitRecord]


class ShardRecord(BaseModel):
    """Written once a shard is finished. Those of format version 1 do not say what the shard was made from."""

    shard: Shard
    skipped: list[Skipped] = []
    inputs_sha256: str | None = None  # of its clips' text and files
    contents: list[str | None] | None = None  # the hash of each sample's file
    decoder: int = 1  # another version may give other frames for the same file


def load_record(file: Location) -> ShardRecord | None:
    """Return None if the file is missing or damaged."""
    try:
        return ShardRecord.model_validate_json(file.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
