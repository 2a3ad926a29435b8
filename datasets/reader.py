"""Reading a shard folder. A sample is fetched by its byte range and checked before it is decoded."""

import hashlib
import io
import json
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import fsspec
from webdataset.tariterators import group_by_keys, tar_file_expander

from reelcap.datasets.clips import Clip
from reelcap.datasets.manifest import Manifest, Shard, ShardIndex, captions_file, index_file, tar_file, tokenizer_file
from reelcap.datasets.samples import Sample, decode_sample
from reelcap.datasets.tokenizer import Tokenizer
from reelcap.errors import ReelcapError
from reelcap.files import sha256_of
from reelcap.settings import ENCODER_WEIGHTS

_REMEDY = "run the same `reelcap shards build` again to repair it"


class ShardFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = Manifest.load(path)
        self._storage = fsspec.filesystem("file")
        self._index = lru_cache(maxsize=1024)(self._load_index)

    def shards(self, split: str) -> list[Shard]:
        if split not in self.manifest.splits:
            raise ReelcapError(f"{self.path} has no {split} split; it has {', '.join(self.manifest.splits)}")
        return self.manifest.splits[split]

    def places(self, split: str) -> list[tuple[Shard, int]]:
        """Every sample of a split, in stored order."""
        return [(shard, sample) for shard in self.shards(split) for sample in range(shard.count)]

    def read(self, shard: Shard, sample: int) -> Sample:
        return decode_sample(self._stored(shard, sample))

    def members(self, shard: Shard, sample: int) -> dict[str, bytes]:
        """A sample's visual members, undecoded."""
        return {name: data for name, data in self._stored(shard, sample).items() if name.endswith((".npy", ".jpg"))}

    def clips(self, split: str) -> Iterator[Clip]:
        """The text of every sample of a split, in stored order."""
        for shard in self.shards(split):
            for line in self._checked_bytes(captions_file(shard.name), shard.captions_sha256).splitlines():
                record = json.loads(line)
                yield Clip(record["id"], record["media"], split, record["captions"], record["pairs"])

    def captions(self, split: str, lang: str) -> dict[str, list[str]]:
        """Each clip's captions in one language, in stored order. A clip that has none gives an empty list."""
        return {clip.id: clip.captions.get(lang, []) for clip in self.clips(split)}

    def tokenizer(self, lang: str) -> Tokenizer:
        return Tokenizer(self._checked_bytes(tokenizer_file(lang), self.manifest.tokenizers[lang]))

    def encoder_weights(self) -> Path | None:
        """The file of the pretrained frame encoder, once every file of weights is seen to be intact."""
        files = self.manifest.visual.weight_files()
        self._check(files)
        return self.path / ENCODER_WEIGHTS if files else None

    def check_sizes(self, split: str) -> None:
        """A quick check for missing or cut tars."""
        for shard in self.shards(split):
            tar = self.path / tar_file(shard.name)
            if not tar.is_file() or tar.stat().st_size != shard.size:
                raise self._damaged(tar.name)

    def verify(self) -> None:
        """Hash every file against the manifest."""
        expected = {tokenizer_file(lang): digest for lang, digest in self.manifest.tokenizers.items()}
        expected |= self.manifest.visual.weight_files()
        for shards in self.manifest.splits.values():
            for shard in shards:
                expected |= shard.files()
        self._check(expected)

    def _check(self, expected: dict[str, str]) -> None:
        if damaged := [name for name, digest in expected.items() if not self._intact(name, digest)]:
            raise self._damaged(", ".join(damaged))

    def _stored(self, shard: Shard, sample: int) -> dict[str, bytes]:
        index = self._index(shard.name, shard.index_sha256)
        data = self._bytes(tar_file(shard.name), index.offsets[sample], index.offsets[sample + 1])
        if zlib.crc32(data) != index.checksums[sample]:
            raise self._damaged(tar_file(shard.name))
        return next(group_by_keys(tar_file_expander([{"url": shard.name, "stream": io.BytesIO(data)}])))

    def _intact(self, name: str, digest: str) -> bool:
        return (self.path / name).is_file() and sha256_of(self.path / name) == digest

    def _load_index(self, shard: str, digest: str) -> ShardIndex:
        return ShardIndex.model_validate_json(self._checked_bytes(index_file(shard), digest))

    def _checked_bytes(self, name: str, digest: str) -> bytes:
        data = self._bytes(name)
        if hashlib.sha256(data).hexdigest() != digest:
            raise self._damaged(name)
        return data

    def _bytes(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        try:
            return self._storage.cat_file(str((self.path / name).absolute()), start, end)
        except FileNotFoundError:
            raise self._damaged(name) from None

    def _damaged(self, name: str) -> ReelcapError:
        return ReelcapError(f"{self.path}: missing, cut or altered: {name}; {_REMEDY}")
