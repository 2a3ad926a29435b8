"""Hashing each clip's file before a build, to tell changed files and copies. The hashes are cached in the folder."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel, ConfigDict, ValidationError

from reelcap.base.files import write_file
from reelcap.base.storage import Location
from reelcap.base.storage.folders import BUILD_STATE
from reelcap.datasets.clips import Clip
from reelcap.datasets.media.duplicates import find_copies
from reelcap.datasets.shards.inputs import BuildInput, FileHash
from reelcap.datasets.shards.prefetch import prefetch
from reelcap.datasets.shards.writer import DECODE_THREADS

FILES_PER_JOB = 128

HashJob = dict[str, Clip]  # a clip of each file, by the file's state


class FileHashes(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    files: dict[str, FileHash]  # by state


def hash_files(inputs: BuildInput, job: HashJob) -> FileHashes:
    hashes = prefetch(inputs.hash_file, job.values(), threads=DECODE_THREADS, ahead=DECODE_THREADS)
    return FileHashes(files={state: found for state, found in zip(job, hashes, strict=True) if found})


class HashCache:
    """The hash of each clip's file. It is complete once the result of each of `jobs()` has been given to `add`."""

    def __init__(self, inputs: BuildInput, clips: Sequence[Clip], out: Location) -> None:
        self._folder = out / BUILD_STATE / "hashes"
        self._clips = [(_digest(state.encode()), clip) for clip in clips if (state := inputs.file_state(clip))]
        self._files: dict[str, FileHash] = {}
        cached: Iterable[Location] = self._folder.glob("[!.]*.json")
        for hashes in prefetch(_load, cached, threads=DECODE_THREADS, ahead=DECODE_THREADS):
            self._files |= hashes

    def jobs(self) -> list[HashJob]:
        """Group the files that are new or changed."""
        left = [(state, clip) for state, clip in dict(self._clips).items() if state not in self._files]
        return [dict(left[start : start + FILES_PER_JOB]) for start in range(0, len(left), FILES_PER_JOB)]

    def add(self, hashes: FileHashes) -> None:
        if hashes.files:
            write_file(self._folder / f"{_digest(data := hashes.model_dump_json().encode())}.json", data)
            self._files |= hashes.files

    def by_id(self) -> dict[str, FileHash | None]:
        """Return the hash for each clip that has a file, or None if the file cannot be opened."""
        return {clip.id: self._files.get(state) for state, clip in self._clips}

    def originals(self, hashes: set[str]) -> Mapping[str, str]:
        """Map each of these hashes of files to one that all copies of that file share."""
        signatures = {
            file.sha256: file.signature for file in self._files.values() if file.signature and file.sha256 in hashes
        }
        return {sha256: sha256 for sha256 in hashes} | find_copies(signatures)


def _load(file: Location) -> dict[str, FileHash]:
    try:
        return FileHashes.model_validate_json(file.read_bytes()).files
    except ValidationError:  # a damaged cache only costs time
        return {}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
