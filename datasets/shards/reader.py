"""Reading a shard folder. A sample is fetched by its byte range and checked before it is decoded."""

import hashlib
import io
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial

import fsspec
from webdataset.tariterators import group_by_keys, tar_file_expander

from reelcap.base.errors import ReelcapError
from reelcap.base.files import has_sha256, size_of
from reelcap.base.settings import ENCODER_WEIGHTS, VisualSpec
from reelcap.base.storage import Location, S3Path
from reelcap.base.storage.cache import node_cache
from reelcap.base.storage.s3 import CONNECTIONS
from reelcap.base.text.tokenizer import Tokenizer
from reelcap.datasets.clips import Clip
from reelcap.datasets.shards.manifest import (
    Manifest,
    Shard,
    ShardIndex,
    captions_file,
    index_file,
    previews_file,
    tar_file,
    tokenizer_file,
)
from reelcap.datasets.shards.prefetch import DECODE_THREADS, prefetch
from reelcap.datasets.shards.previews import make_preview, unpack_previews
from reelcap.datasets.shards.samples import FRAMES, Sample, decode_sample

_REMEDY = "run the same `reelcap shards build` again to repair it"


class ShardFolder:
    """Every method raises ReelcapError, with the remedy, for a file that is missing, cut or altered."""

    def __init__(self, path: Location, manifest: Manifest | None = None) -> None:
        self.path = path
        self.manifest = manifest or Manifest.load(path)
        self._index = lru_cache(maxsize=1024)(self._load_index)
        self._previews = lru_cache(maxsize=2)(lambda name, digest: unpack_previews(self._checked_bytes(name, digest)))

    @classmethod
    def unfinished(cls, path: Location, visual: VisualSpec) -> "ShardFolder":
        """Return a reader of single shards, which needs no manifest."""
        return cls(path, Manifest(visual=visual, splits={}, tokenizers={}, skipped=[]))

    def shards(self, split: str) -> list[Shard]:
        if split not in self.manifest.splits:
            raise ReelcapError(
                f"{self.path} has no {split} split, only {', '.join(self.manifest.splits)}: choose one, or add clips"
            )
        return self.manifest.splits[split]

    def positions(self, split: str) -> list[tuple[Shard, int]]:
        """List each sample of a split as its shard and its index there, in stored order."""
        return [(shard, sample) for shard in self.shards(split) for sample in range(shard.count)]

    def read(self, shard: Shard, sample: int) -> Sample:
        return decode_sample(self._stored(shard, sample))

    def read_many(self, positions: Sequence[tuple[Shard, int]]) -> list[Sample]:
        """Read several samples, in parallel if they come from S3 or hold frames, whose decoder frees Python's lock."""
        if not isinstance(self.path, S3Path) and self.manifest.visual.store != "frames":
            return [self.read(*position) for position in positions]
        threads = CONNECTIONS if isinstance(self.path, S3Path) else DECODE_THREADS
        return list(prefetch(lambda at: self.read(*at), positions, threads=threads, ahead=len(positions)))

    def members(self, shard: Shard, sample: int) -> dict[str, bytes]:
        """A sample's visual members, undecoded."""
        return {name: data for name, data in self._stored(shard, sample).items() if name.endswith((".npy", ".jpg"))}

    def preview(self, shard: Shard, sample: int) -> bytes | None:
        """A JPEG of the clip's frames side by side. Imported features have none."""
        if self.manifest.visual.store == "frames":
            return make_preview(self.read(shard, sample).streams[FRAMES])
        if shard.previews_sha256 is None:
            return None
        return self._previews(previews_file(shard.name), shard.previews_sha256)[sample]

    def clips(self, split: str) -> Iterator[Clip]:
        """The text of every sample of a split, in stored order."""
        for shard in self.shards(split):
            yield from self.clips_in(shard)

    def clips_in(self, shard: Shard) -> list[Clip]:
        lines = self._checked_bytes(captions_file(shard.name), shard.captions_sha256).splitlines()
        return [Clip(split=shard.split, **json.loads(line)) for line in lines]

    def clip(self, shard: Shard, sample: int) -> Clip:
        """A sample's text, from the tar itself."""
        return Clip(split=shard.split, **json.loads(self._stored(shard, sample)["json"]))

    def captions(self, split: str, lang: str) -> dict[str, list[str]]:
        """Each clip's captions in one language, in stored order. A clip that has none gives an empty list."""
        return {clip.id: clip.captions.get(lang, []) for clip in self.clips(split)}

    def tokenizer(self, lang: str) -> Tokenizer:
        return Tokenizer(self._checked_bytes(tokenizer_file(lang), self.manifest.tokenizers[lang]))

    def encoder_weights(self) -> Location | None:
        """Check every file of weights, and return that of the pretrained frame encoder, if there is one."""
        files = self.manifest.visual.weight_files()
        self._check(files)
        return self.path / ENCODER_WEIGHTS if files else None

    def weight_files(self) -> Iterator[tuple[str, bytes]]:
        for name, digest in self.manifest.visual.weight_files().items():
            yield name, self._checked_bytes(name, digest)

    def check_sizes(self, split: str) -> None:
        """Check quickly that no tar is missing or cut."""
        tars = {self.path / tar_file(shard.name): shard.size for shard in self.shards(split)}
        for tar, size in zip(tars, prefetch(size_of, tars, threads=CONNECTIONS, ahead=CONNECTIONS), strict=True):
            if size != tars[tar]:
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
        if damaged := [name for name, digest in expected.items() if not has_sha256(self.path / name, digest)]:
            raise self._damaged(", ".join(damaged))

    def _stored(self, shard: Shard, sample: int) -> dict[str, bytes]:
        index = self._index(shard.name, shard.index_sha256)
        start, end, checksum = index.offsets[sample], index.offsets[sample + 1], index.checksums[sample]
        data = self._bytes(tar_file(shard.name), shard.sha256, lambda data: zlib.crc32(data) == checksum, start, end)
        return next(group_by_keys(tar_file_expander([{"url": shard.name, "stream": io.BytesIO(data)}])))

    def _load_index(self, shard: str, digest: str) -> ShardIndex:
        return ShardIndex.model_validate_json(self._checked_bytes(index_file(shard), digest))

    def _checked_bytes(self, name: str, digest: str) -> bytes:
        return self._bytes(name, digest, lambda data: hashlib.sha256(data).hexdigest() == digest)

    def _bytes(
        self, name: str, digest: str, intact: Callable[[bytes], bool], start: int | None = None, end: int | None = None
    ) -> bytes:
        """Read a file or a byte range, from S3 through the node's cache. Raises ReelcapError unless it is intact."""
        path, data = self.path / name, None
        with suppress(FileNotFoundError):
            if isinstance(path, S3Path):
                fetch = partial(path.fs.cat_file, path.path, start=start, end=end, max_concurrency=1)
                data = node_cache().get(f"{digest}:{start}:{end}", fetch, intact)
            elif intact(stored := fsspec.filesystem("file").cat_file(str(path.absolute()), start, end)):
                data = stored
        if data is None:
            raise self._damaged(name)
        return data

    def _damaged(self, name: str) -> ReelcapError:
        return ReelcapError(f"{self.path}: missing, cut or altered: {name}; {_REMEDY}")
