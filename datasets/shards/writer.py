"""Writing one shard: a WebDataset tar, its index and a copy of its captions."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np
from webdataset.writer import TarWriter

from reelcap.base.errors import ReelcapError
from reelcap.base.files import has_sha256, load_if_intact, staged_file, write_file
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.datasets.clips import Clip
from reelcap.datasets.media.files import MediaError
from reelcap.datasets.media.loading import DECODER_VERSION
from reelcap.datasets.shards.build_state import ShardRecord, record_file
from reelcap.datasets.shards.existing import PlannedClip
from reelcap.datasets.shards.inputs import BuildInput
from reelcap.datasets.shards.manifest import (
    Shard,
    ShardIndex,
    Skipped,
    captions_file,
    index_file,
    previews_file,
    tar_file,
)
from reelcap.datasets.shards.prefetch import DECODE_THREADS, prefetch
from reelcap.datasets.shards.previews import make_preview, pack_previews
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import FRAMES, Extractors, Pixels, visual_members

_NO_PICTURE = np.zeros((1, 1, 1, 3), np.uint8)


@dataclass(frozen=True)
class _Copied:
    """The frames or features of a stored sample."""

    members: dict[str, bytes]
    preview: bytes = b""


Batch = list[tuple[Clip, Pixels | _Copied | MediaError]]


def clips_ahead(visual: VisualSpec) -> int:
    """How many decoded clips may wait for the encoder. Windows make a clip many times larger."""
    return DECODE_THREADS * (1 if visual.motion else 4)


def write_shard(out: Location, name: str, samples: Iterable[tuple[Clip, dict[str, bytes]]]) -> Shard:
    """Write clips, each with its visual members, as one shard in the folder `out`."""
    records: list[bytes] = []
    offsets = [0]
    with staged_file(out / tar_file(name)) as scratch, scratch.open("w+b") as file:
        with TarWriter(file, encoder=False, mtime=0) as writer:
            for clip, members in samples:
                record = {field: value for field, value in clip.record().items() if field != "split"}
                records.append(json.dumps(record, ensure_ascii=False).encode())
                # WebDataset ends a key at its first dot, so ids cannot be keys.
                writer.write({"__key__": f"{name}-{len(records):06d}", "json": records[-1], **members})
                offsets.append(writer.tarstream.offset)
        file.seek(0)
        checksums = [zlib.crc32(file.read(end - start)) for start, end in pairwise(offsets)]
        file.seek(0)
        digest, size = hashlib.file_digest(file, "sha256"), file.tell()
    index = ShardIndex(offsets=offsets, checksums=checksums).model_dump_json().encode()
    captions = b"".join(record + b"\n" for record in records)
    write_file(out / index_file(name), index)
    write_file(out / captions_file(name), captions)
    return Shard(
        name=name,
        count=len(records),
        size=size,
        sha256=digest.hexdigest(),
        index_sha256=hashlib.sha256(index).hexdigest(),
        captions_sha256=hashlib.sha256(captions).hexdigest(),
    )


def write_previews(out: Location, shard: Shard, previews: Sequence[bytes]) -> None:
    write_file(out / previews_file(shard.name), packed := pack_previews(previews))
    shard.previews_sha256 = hashlib.sha256(packed).hexdigest()


def inputs_sha256(items: Sequence[PlannedClip]) -> str:
    """Hash all that decides a shard's bytes."""
    return json_sha256(
        [DECODER_VERSION, *((item.clip.record(), item.file_hash or item.is_last_copy) for item in items)]
    )


def json_sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass
class ShardWriter:
    """Writes shards into `target`. Frames and features that `folder` holds already are copied, not computed."""

    inputs: BuildInput
    folder: ShardFolder
    target: Location
    extractors: Extractors
    batch_frames: int  # encoded at a time

    def ensure(
        self, name: str, items: Sequence[PlannedClip], advance: Callable[[int], None] = lambda _: None
    ) -> ShardRecord:
        """Write a shard, unless the target or the folder holds it intact and made from the same inputs."""
        inputs = inputs_sha256(items)
        for folder in dict.fromkeys((self.target, self.folder.path)):
            record = load_if_intact(ShardRecord, folder / record_file(name))
            files = record.shard.files().items() if record else ()
            if record and record.inputs_sha256 == inputs and all(has_sha256(folder / file, sha) for file, sha in files):
                advance(len(items))
                return record
            if folder != self.folder.path:  # it was staged for other inputs
                (folder / record_file(name)).unlink(missing_ok=True)
        return self.write(name, items, advance)

    def write(self, name: str, items: Sequence[PlannedClip], advance: Callable[[int], None]) -> ShardRecord:
        """Write the clips that can be read, and the shard's record last. The same input gives the same bytes."""
        skipped: list[Skipped] = []
        previews: list[bytes] = []

        def samples(batch: Batch) -> Iterator[tuple[Clip, dict[str, bytes]]]:
            decoded = [visuals for _, visuals in batch if isinstance(visuals, dict)]
            encoded = iter(visual_members(decoded, self.extractors) if decoded else ())
            for clip, visuals in batch:
                if isinstance(visuals, MediaError):
                    skipped.append(Skipped(id=clip.id, media=clip.media, split=str(clip.split), reason=visuals.reason))
                    continue
                if self.extractors:
                    previews.append(visuals.preview if isinstance(visuals, _Copied) else make_preview(visuals[FRAMES]))
                yield clip, visuals.members if isinstance(visuals, _Copied) else next(encoded)
            advance(len(batch))

        shard = write_shard(self.target, name, chain.from_iterable(map(samples, self._batches(items))))
        if previews:
            write_previews(self.target, shard, previews)
        absent = {clip.id for clip in skipped}
        hashes = [item.file_hash for item in items if item.clip.id not in absent]
        record = ShardRecord(
            shard=shard, skipped=skipped, inputs_sha256=inputs_sha256(items), contents=hashes, decoder=DECODER_VERSION
        )
        write_file(self.target / record_file(name), record.model_dump_json().encode())
        return record

    def _batches(self, items: Sequence[PlannedClip]) -> Iterator[Batch]:
        """Yield batches with about `batch_frames` frames to encode."""
        batch, frames = Batch(), 0
        loaded = prefetch(self._decode, items, threads=DECODE_THREADS, ahead=clips_ahead(self.folder.manifest.visual))
        for item, visuals in zip(items, loaded, strict=True):
            batch.append((item.clip, visuals))
            if self.extractors and isinstance(visuals, dict):
                frames += len(visuals[FRAMES])
            if not 0 < frames < self.batch_frames:
                yield batch
                batch, frames = [], 0
        if batch:
            yield batch

    def _decode(self, item: PlannedClip) -> Pixels | _Copied | MediaError:
        copied = self._copy(item)
        if copied and item.stored and item.stored.file_hash and (copied.preview or not self.extractors):
            return copied
        try:
            pixels = self.inputs.load(item.clip, self.folder.manifest.visual)
        except MediaError as error:
            if copied and item.is_last_copy:
                return copied if copied.preview else replace(copied, preview=make_preview(_NO_PICTURE))
            return error
        # The sample does not say which file it was made from, so it is kept only if the file still looks the same.
        if copied and self.extractors and copied.preview == make_preview(pixels[FRAMES]):
            return copied
        return pixels

    def _copy(self, item: PlannedClip) -> _Copied | None:
        """Read the stored sample. Returns None if the folder holds no such sample, or a damaged one."""
        copied = None
        if stored := item.stored:
            with suppress(ReelcapError):
                copied = _Copied(self.folder.members(stored.shard, stored.index))
                if self.extractors:
                    copied = replace(copied, preview=self.folder.preview(stored.shard, stored.index) or b"")
        return copied
