"""From listed files to batches of decoded parts: whole files, windows or shots. This does not import PyTorch."""

import hashlib
import os
import posixpath
import re
import shutil
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

from reelcap.base.errors import ReelcapError
from reelcap.base.files import staged_file
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.datasets.archive.listing import Listed, reason_of
from reelcap.datasets.media.clip_writer import write_clip
from reelcap.datasets.media.cutting import Cutting
from reelcap.datasets.media.features import FEATURE_EXTENSIONS, NEEDS_FEATURES
from reelcap.datasets.media.files import MEDIA_EXTENSIONS, MediaError
from reelcap.datasets.media.frames import WHOLE, MediaInfo, Span
from reelcap.datasets.media.isolation import DecoderDied, isolated
from reelcap.datasets.media.loading import MediaFile
from reelcap.datasets.media.remote import LocalCopy, ObjectReader
from reelcap.datasets.shards.prefetch import prefetch
from reelcap.datasets.shards.samples import Pixels, read_pixels

GROUP_BYTES = 32 << 20  # of the videos that one task cuts into parts
_STEM_BYTES = 100
_MOST_DEATHS = 3  # in a row, after which a file's other parts are not tried


class Job(NamedTuple):
    file: Listed
    address: str  # the file's, as the driver sees it
    group: int  # only the parts of one group share a batch, so a run that resumes makes the same batches
    done: frozenset[int] = frozenset()  # the parts that are captioned already


@dataclass(frozen=True)
class Part:
    job: Job
    number: int = 0
    count: int = 1  # of its file's parts
    span: Span = WHOLE
    is_shot: bool = False
    info: MediaInfo | None = None
    pixels: Pixels | None = None
    saved_as: Location | None = None
    error: str | None = None

    @property
    def is_first(self) -> bool:
        """Whether it is the first of its file's parts that were left to do."""
        return all(number in self.job.done for number in range(self.number))


def is_clip_name(name: str) -> bool:
    return bool(re.search(r"-\d{4,}-[0-9a-f]{12}(\.\w+)?$", name))


class LocalFile:
    """A listed file where a decoder can open it. Raises OSError or ReelcapError if it cannot be fetched."""

    def __init__(self, file: Listed) -> None:
        assert file.extent
        holder, start, size = file.extent
        self.deaths: list[str] = []  # how its latest parts have ended their decoders
        if isinstance(holder, Path) and not holder.exists():
            raise MediaError(holder, "file not found: it has gone, or this node does not see it")
        if isinstance(holder, Path) and not start:
            self.path = holder
            return
        with holder.open("rb") if isinstance(holder, Path) else ObjectReader(holder) as source:
            self._copy = LocalCopy.of(source, start, size)
        self.path = self._copy.path


@dataclass(frozen=True)
class PartDecoder:
    """What a model needs of each file. With `clips`, each part is also written to that folder."""

    visual: VisualSpec
    batch_size: int
    cutting: Cutting
    clips: Location | None = None
    settings: str = ""  # what decides the captions, so that other ones get clips of their own

    def __post_init__(self) -> None:
        if self.visual.is_imported and (self.cutting or self.clips):
            raise ReelcapError(
                "--window, --shots and --clips need a model that reads video, and this one reads imported features"
            )

    @property
    def extensions(self) -> tuple[str, ...]:
        return FEATURE_EXTENSIONS if self.visual.is_imported else MEDIA_EXTENSIONS

    def jobs(self, files: Iterable[Listed]) -> Iterator[Job]:
        """Put the files into groups of about a batch."""
        group = count = size = 0
        for file in files:
            if count == self.batch_size or (self.cutting and size >= GROUP_BYTES):
                group, count, size = group + 1, 0, 0
            count, size = count + 1, size + (file.extent.size if file.extent else 0)
            yield Job(file, file.address, group)

    def batches(self, jobs: Iterable[Job], threads: int = 1, ahead: int = 1) -> Generator[list[Part], None, None]:
        """Decode in order. A part that fails has its `error`, and takes no room in its batch."""
        with (
            closing(prefetch(self._cut, jobs, threads=threads, ahead=threads)) as files,
            closing(prefetch(self._decode, chain.from_iterable(files), threads=threads, ahead=ahead)) as parts,
        ):
            for _, group in groupby(parts, lambda part: part.job.group):
                batch, room = [], self.batch_size
                for part in group:
                    batch.append(part)
                    if not (room := room - (not part.error)):
                        yield batch
                        batch, room = [], self.batch_size
                if batch:
                    yield batch

    def _cut(self, job: Job) -> list[tuple[Part, LocalFile | None]]:
        error = job.file.error
        if not error and self.visual.is_imported and not job.address.lower().endswith(FEATURE_EXTENSIONS):
            error = NEEDS_FEATURES
        if error:
            return [(Part(job, error=error), None)]
        try:
            file = LocalFile(job.file)
            spans = isolated(_find_spans, file.path, self.cutting) if self.cutting else [WHOLE]
        except (OSError, ReelcapError, DecoderDied) as failure:
            return [(Part(job, error=reason_of(failure)), None)]
        return [
            (Part(job, number, len(spans), span, is_shot=bool(self.cutting.shots) and span != WHOLE), file)
            for number, span in enumerate(spans)
            if number not in job.done
        ]

    def _decode(self, cut: tuple[Part, LocalFile | None]) -> Part:
        part, file = cut
        if file is None or len(file.deaths) >= _MOST_DEATHS:
            return replace(part, error=file.deaths[-1]) if file else part
        clip, key = LocalCopy() if self.clips else None, (part.job.address, part.job.file.state)
        try:
            is_last = part.number + 1 == part.count
            pixels, info = isolated(_read_part, file.path, key, self.visual, part.span, clip and clip.path, is_last)
        except (MediaError, DecoderDied) as failure:
            file.deaths = [*file.deaths, str(failure)] if isinstance(failure, DecoderDied) else []
            return replace(part, error=reason_of(failure))
        part, file.deaths = replace(part, pixels=pixels, info=info), []
        return self._saved(part, clip.path if info and info.seconds else file.path) if clip else part

    def _saved(self, part: Part, content: Path) -> Part:
        """A name is new for each version of a file and each part, so no clip replaces another."""
        assert self.clips and part.info
        stem, extension = posixpath.splitext(posixpath.basename(part.job.address))
        stem = re.sub(r"[^\w-]+", "_", stem).encode()[:_STEM_BYTES].decode(errors="ignore")
        digest = hashlib.sha256(
            os.fsencode(f"{part.job.address} {part.job.file.state} {part.span} {self.settings}")
        ).hexdigest()[:12]
        name = f"{stem}-{part.number:04d}-{digest}{'.mp4' if part.info.seconds else extension.lower()}"
        if isinstance(self.clips, Path) and not self.clips.is_dir():
            raise ReelcapError(f"{self.clips} is not there: mount --clips on every node under one path, or use s3://")
        with staged_file(self.clips / name) as scratch:
            shutil.copyfile(content, scratch)
        return replace(part, saved_as=self.clips / name)


# What follows runs in a decoder's process.
_open_files: dict[object, MediaFile] = {}


def _find_spans(path: Path, cutting: Cutting) -> list[Span]:
    with closing(MediaFile(path)) as file:
        return cutting.spans(file)


def _read_part(
    path: Path, key: object, visual: VisualSpec, span: Span, clip: Path | None, is_last: bool
) -> tuple[Pixels, MediaInfo | None]:
    """The file stays open for its next part, so that a video's parts in order cost linear time."""
    if (key, path) not in _open_files:
        _close_files()
    file = _open_files.setdefault((key, path), MediaFile(path))
    try:
        pixels, info = read_pixels(file, visual, span), None if visual.is_imported else file.info()
        if clip and info and info.seconds:
            write_clip(file, span, clip)
        return pixels, info
    finally:
        if is_last:
            _close_files()


def _close_files() -> None:
    while _open_files:
        _open_files.popitem()[1].close()
