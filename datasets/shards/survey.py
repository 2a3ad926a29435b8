"""Hashing each clip's file before a build, to tell changed files and copies. The hashes are cached in the folder."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel, ConfigDict, ValidationError

from reelcap.base.files import write_file
from reelcap.base.storage import Location
from reelcap.datasets.clips import Clip
from reelcap.datasets.media.duplicates import find_copies
from reelcap.datasets.shards.prefetch import prefetch
from reelcap.datasets.shards.sources import Content, Source
from reelcap.datasets.shards.writer import DECODE_THREADS

FILES_PER_JOB = 128
CACHE = "receipts/hashes"

Job = dict[str, Clip]  # a clip of each file, by the file's state


class Hashes(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    files: dict[str, Content]  # by state


def examine_files(source: Source, job: Job) -> Hashes:
    contents = prefetch(source.examine, job.values(), threads=DECODE_THREADS, ahead=DECODE_THREADS)
    return Hashes(files={state: content for state, content in zip(job, contents, strict=True) if content})


class Survey:
    """What each clip's file holds, once the results of `jobs()` have been given to `record`."""

    def __init__(self, source: Source, clips: Sequence[Clip], out: Location) -> None:
        self._clips, self._folder = clips, out / CACHE
        self._states = {clip.id: _digest(state.encode()) for clip in clips if (state := source.state(clip))}
        self._files: dict[str, Content] = {}
        cached: Iterable[Location] = self._folder.glob("[!.]*.json")
        for hashes in prefetch(_load, cached, threads=DECODE_THREADS, ahead=DECODE_THREADS):
            self._files |= hashes

    def jobs(self) -> list[Job]:
        """The files that are new or changed, in groups."""
        by_state = {self._states[clip.id]: clip for clip in self._clips if self.is_present(clip)}
        left = [(state, clip) for state, clip in by_state.items() if state not in self._files]
        return [dict(left[start : start + FILES_PER_JOB]) for start in range(0, len(left), FILES_PER_JOB)]

    def record(self, hashes: Hashes) -> None:
        if hashes.files:
            write_file(self._folder / f"{_digest(data := hashes.model_dump_json().encode())}.json", data)
            self._files |= hashes.files

    def is_present(self, clip: Clip) -> bool:
        return clip.id in self._states

    def content(self, clip: Clip) -> Content | None:
        return self._files.get(self._states.get(clip.id, ""))

    def copies(self, hashes: set[str]) -> Mapping[str, str]:
        """Map each of these hashes of files to one that all copies of that file share."""
        known = (content for content in self._files.values() if content.sha256 in hashes)
        signatures = {content.sha256: content.signature for content in known if content.signature}
        return {sha256: sha256 for sha256 in hashes} | find_copies(signatures)


def _load(file: Location) -> dict[str, Content]:
    try:
        return Hashes.model_validate_json(file.read_bytes()).files
    except ValidationError:  # a damaged cache only costs time
        return {}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
