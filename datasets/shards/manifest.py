"""A shard folder's manifest: its shards, their hashes, and what the build left out."""

import hashlib
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import BaseModel

from reelcap.base.files import Document
from reelcap.base.settings import VisualSpec
from reelcap.base.storage.folders import CAPTIONS, INDEX, MANIFEST, PREVIEWS, TAR, TOKENIZER

tar_file, index_file, captions_file = TAR.format, INDEX.format, CAPTIONS.format
previews_file, tokenizer_file = PREVIEWS.format, TOKENIZER.format


class Shard(BaseModel):
    name: str
    count: int
    size: int
    sha256: str
    index_sha256: str
    captions_sha256: str
    previews_sha256: str | None = None

    @property
    def split(self) -> str:
        return self.name.partition("-")[0]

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


@dataclass(frozen=True)
class Overlap:
    """Clips in different splits that show the same thing, which makes the held-out scores too good."""

    cause: str
    ids: dict[str, list[str]]  # by split

    def __str__(self) -> str:
        groups = (f"{', '.join(ids[:3])}{', ...' if len(ids) > 3 else ''} ({split})" for split, ids in self.ids.items())
        return f"{' and '.join(groups)}: {self.cause}"


@dataclass(frozen=True)
class RowCounts:
    """What became of the rows of the annotations. `read` is `kept` plus `left_out`, the sum of `reasons`."""

    read: int
    kept: int
    left_out: int
    reasons: dict[str, int]
    file: str | None  # in the shard folder; it lists the rows that were left out


class Manifest(Document):
    FILE: ClassVar[str] = MANIFEST
    KIND: ClassVar[str] = "finished shard folder"
    VERSION: ClassVar[int] = 2  # samples may hold prompts

    visual: VisualSpec
    splits: dict[str, list[Shard]]
    tokenizers: dict[str, str]  # language and hash, for the languages with training captions
    skipped: list[Skipped]
    # Version 1 has neither.
    rows: RowCounts | None = None
    overlaps: list[Overlap] | None = None

    def counts(self) -> dict[str, int]:
        return {split: sum(shard.count for shard in shards) for split, shards in self.splits.items()}

    def fingerprint(self) -> str:
        """Equal for two folders only if they hold the same samples, encoder and tokenizers."""
        unseen: Any = {"skipped": True, "rows": True, "overlaps": True}  # what no model sees
        unseen["splits"] = {"__all__": {"__all__": {"previews_sha256"}}}
        return hashlib.sha256(self.model_dump_json(exclude=unseen).encode()).hexdigest()[:16]
