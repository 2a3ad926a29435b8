"""Writing one shard: a WebDataset tar, its index and a copy of its captions."""

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from webdataset.writer import TarWriter

from reelcap.datasets.clips import Clip
from reelcap.datasets.manifest import Shard, ShardIndex, Skipped, captions_file, index_file, previews_file, tar_file
from reelcap.datasets.media_files import MediaError
from reelcap.datasets.prefetch import prefetch
from reelcap.datasets.previews import make_preview, pack_previews
from reelcap.datasets.samples import FRAMES, Extractors, Pixels, visual_members
from reelcap.datasets.sources import Source
from reelcap.files import staged_file, write_file
from reelcap.settings import VisualSpec
from reelcap.storage import Location

DECODE_THREADS = min(8, os.cpu_count() or 1)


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


class ShardWriter:
    def __init__(
        self, source: Source, out: Location, visual: VisualSpec, extractors: Extractors, batch_frames: int = 16
    ) -> None:
        self.source, self.out, self.visual = source, out, visual
        self.extractors, self.batch_frames = extractors, batch_frames

    def write(self, name: str, clips: Sequence[Clip], advance: Callable[[int], None]) -> tuple[Shard, list[Skipped]]:
        """Write the clips that can be read. The same input gives the same bytes."""
        skipped: list[Skipped] = []
        previews: list[bytes] = []
        shard = write_shard(self.out, name, self._samples(clips, skipped, previews, advance))
        if previews:
            write_file(self.out / previews_file(name), packed := pack_previews(previews))
            shard.previews_sha256 = hashlib.sha256(packed).hexdigest()
        return shard, skipped

    def _samples(
        self, clips: Sequence[Clip], skipped: list[Skipped], previews: list[bytes], advance: Callable[[int], None]
    ) -> Iterator[tuple[Clip, dict[str, bytes]]]:
        for batch in self._batches(clips, skipped, advance):
            stored = visual_members([pixels for _, pixels in batch], self.extractors)
            if self.extractors:
                previews += [make_preview(pixels[FRAMES]) for _, pixels in batch]
            yield from zip((clip for clip, _ in batch), stored, strict=True)
            advance(len(batch))

    def _batches(
        self, clips: Sequence[Clip], skipped: list[Skipped], advance: Callable[[int], None]
    ) -> Iterator[list[tuple[Clip, Pixels]]]:
        """Decoded clips, in groups of about `batch_frames` frames. Clips that fail are added to `skipped`."""
        batch: list[tuple[Clip, Pixels]] = []
        decoded = prefetch(self._decode, clips, threads=DECODE_THREADS, ahead=clips_ahead(self.visual))
        for clip, pixels in zip(clips, decoded, strict=True):
            if isinstance(pixels, MediaError):
                skipped.append(Skipped(id=clip.id, media=clip.media, split=str(clip.split), reason=pixels.reason))
                advance(1)
                continue
            batch.append((clip, pixels))
            if not self.extractors or sum(len(pixels[FRAMES]) for _, pixels in batch) >= self.batch_frames:
                yield batch
                batch = []
        if batch:
            yield batch

    def _decode(self, clip: Clip) -> Pixels | MediaError:
        try:
            return self.source.load(clip, self.visual)
        except MediaError as error:
            return error
