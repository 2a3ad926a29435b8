"""The files of a shard folder, beside the tars themselves."""

import hashlib
from typing import Any, ClassVar

from pydantic import BaseModel

from reelcap.files import Document
from reelcap.settings import VisualSpec


class Shard(BaseModel):
    name: str
    count: int
    size: int
    sha256: str
    index_sha256: str
    captions_sha256: str
    previews_sha256: str | None = None

    def files(self) -> dict[str, str]:
        """The shard's files, with their hashes."""
        return {
            tar_file(self.name): self.sha256,
            index_file(self.name): self.index_sha256,
            captions_file(self.name): self.captions_sha256,
        } | self.preview_files()

    def preview_files(self) -> dict[str, str]:
        return {previews_file(self.name): self.previews_sha256} if self.previews_sha256 else {}


class ShardIndex(BaseModel):
    """Sample i is the tar's bytes from offsets[i] to offsets[i + 1], whose CRC-32 is checksums[i]."""

    offsets: list[int]
    checksums: list[int]


class Skipped(BaseModel):
    id: str
    media: str
    split: str
    reason: str


class Manifest(Document):
    FILE: ClassVar[str] = "manifest.json"
    KIND: ClassVar[str] = "finished shard folder"

    visual: VisualSpec
    splits: dict[str, list[Shard]]
    tokenizers: dict[str, str]  # language and hash, for the languages with training captions
    skipped: list[Skipped]

    def counts(self) -> dict[str, int]:
        return {split: sum(shard.count for shard in shards) for split, shards in self.splits.items()}

    def fingerprint(self) -> str:
        """Equal for two folders only if they hold the same samples, encoder and tokenizers."""
        unseen: Any = {"skipped": True, "splits": {"__all__": {"__all__": {"previews_sha256"}}}}  # by any model
        return hashlib.sha256(self.model_dump_json(exclude=unseen).encode()).hexdigest()[:16]


def tar_file(shard: str) -> str:
    return f"{shard}.tar"


def index_file(shard: str) -> str:
    return f"index/{shard}.json"


def captions_file(shard: str) -> str:
    return f"captions/{shard}.jsonl"


def previews_file(shard: str) -> str:
    return f"previews/{shard}.zip"


def tokenizer_file(lang: str) -> str:
    return f"tokenizer.{lang}.model"


# What writing a shard folder would overwrite, beside the encoders' weights.
FOLDER_CONTENTS = (Manifest.FILE, "*.tar", tokenizer_file("*"), "index", "captions", "previews")
