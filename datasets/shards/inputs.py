"""A build's input files, media or imported features, and their hashes, which tell changed files and copies."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from reelcap.base.errors import ReelcapError
from reelcap.base.files import load_if_intact, sha256_of, write_file
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.base.storage.folders import BUILD_STATE
from reelcap.base.storage.s3 import CONNECTIONS, S3Path
from reelcap.datasets.clips import Clip, canonical_path
from reelcap.datasets.media.duplicates import FRAME_SIDE, Signature, compute_signature, find_copies
from reelcap.datasets.media.features import FeatureAxes, FeatureStore, join_features, readable_sample
from reelcap.datasets.media.files import MediaError, media_file, media_state
from reelcap.datasets.media.loading import DECODER_VERSION, load_thumbnails
from reelcap.datasets.media.remote import is_s3
from reelcap.datasets.shards.prefetch import DECODE_THREADS, prefetch
from reelcap.datasets.shards.samples import APPEARANCE, Pixels, sample_pixels
from reelcap.datasets.shards.splits import clip_key
from reelcap.datasets.spill import IN_ORDER, Computed, SpillDict, SpillList, spill_set

_HASHES = f"{BUILD_STATE}/hashes"
FILES_PER_JOB = 128

HashJob = dict[str, Clip]  # a clip of each file, by the file's state


@dataclass(frozen=True)
class FileHash:
    """The exact and the perceptual hash of a clip's file."""

    sha256: str
    signature: Signature | None = None  # None for features, and for a file that cannot be decoded
    readable: bool = True


class MediaFolder:
    """The clips' videos and images. `ImportedFeatures` has the same methods."""

    def __init__(self, path: Location) -> None:
        self.path = path.absolute()
        self.roots = [str(path.resolve() if isinstance(path, Path) else path)]  # what the user named

    def key(self, clip: Clip) -> Hashable:
        """Return what the clip is looked up by."""
        return clip_key(clip)

    def file_state(self, clip: Clip) -> str | None:
        """Return a text that changes when the clip's file does, or None if it is missing."""
        state = media_state(self.path, clip.media)
        return None if state is None else str((self.roots, clip.media, state, DECODER_VERSION))

    def hash_file(self, clip: Clip) -> FileHash | None:
        """Hash the clip's whole file. Returns None if it cannot be opened."""
        with suppress(MediaError, OSError), media_file(self.path, clip.media) as file:
            sha256 = sha256_of(file)
            try:
                signature = compute_signature(lambda count: load_thumbnails(file, count=count, size=FRAME_SIDE))
            except MediaError:
                return FileHash(sha256, readable=False)
            return FileHash(sha256, signature)
        return None

    def load(self, clip: Clip, visual: VisualSpec) -> Pixels:
        """Decode the clip. Raises MediaError if it cannot be used."""
        with media_file(self.path, clip.media) as file:
            return sample_pixels(file, visual, (clip.start, clip.end))

    def unmounted_folder(self, clip: Clip) -> Path | None:
        """Find the broken link or empty subfolder on a missing file's path, which an unmounted drive leaves."""
        if not isinstance(self.path, Path) or is_s3(clip.media):
            return None
        file = self.path / canonical_path(clip.media)
        last = next((path for path in (file, *file.parents) if path.is_symlink() or path.exists()), self.path)
        if self.path.is_relative_to(last):
            return None
        return last if not last.exists() or (last.is_dir() and not any(last.iterdir())) else None

    def first_present(self, clips: Sequence[Clip]) -> Clip:
        """Return the first clip that has a file. Raises ReelcapError if none has."""
        if isinstance(self.path, Path) and not self.path.is_dir():
            raise ReelcapError(f"{self.path} is not a folder: --media names the folder that holds the clips")
        for clip in filter(self.file_state, clips):
            return clip
        raise ReelcapError(f"{self.path} holds none of the {len(clips)} clips, such as {clips[0].media}: check --media")


class ImportedFeatures:
    """The features of several stores are joined, as appearance and motion are."""

    def __init__(self, paths: Sequence[Path], transposed: Sequence[bool] = ()) -> None:
        self.stores = [FeatureStore(path.absolute()) for path in paths]
        self.path, self.roots = self.stores[0].path, [str(path.resolve()) for path in paths]
        for store, is_transposed in zip(self.stores, transposed, strict=False):
            store.is_transposed = is_transposed

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the paths only, since an open file cannot be pickled."""
        return ImportedFeatures, ([store.path for store in self.stores], [store.is_transposed for store in self.stores])

    def key(self, clip: Clip) -> Hashable:
        return canonical_path(clip.id)

    def file_state(self, clip: Clip) -> str | None:
        states = [(store.state(clip), store.is_transposed) for store in self.stores]
        return str(states) if all(state for state, _ in states) else None

    def hash_file(self, clip: Clip) -> FileHash | None:
        digest = hashlib.sha256()
        try:
            for rows in (store.read(clip) for store in self.stores):
                digest.update(str(rows.shape).encode() + rows.tobytes())
        except MediaError:
            return None
        return FileHash(digest.hexdigest())

    def load(self, clip: Clip, visual: VisualSpec) -> Pixels:
        parts = [store.read(clip) for store in self.stores]
        return {APPEARANCE: join_features(parts, visual.frames, visual.streams[APPEARANCE], self.path)}

    def first_present(self, clips: Sequence[Clip]) -> Clip:
        for clip in filter(self.file_state, clips):
            return clip
        raise ReelcapError(
            f"{' with '.join(str(store.path) for store in self.stores)} has features for none of the {len(clips)} "
            f"clips, such as {clips[0].id}: name each file or key after its clip's id"
        )

    def measure(self, clips: Sequence[Clip], axes: FeatureAxes | None) -> int:
        """Decide the order of each store's axes, and return the commonest width. Raises if no clip can be read."""
        for store in self.stores:
            store.choose_axes(clips, axes)

        def width(clip: Clip) -> int:
            return sum(store.read(clip).shape[1] for store in self.stores)

        widths = readable_sample(width, clips) or [width(self.first_present(clips))]  # says why not
        return max(widths, key=widths.count)


BuildInput = MediaFolder | ImportedFeatures


class FileHashes(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    files: dict[str, FileHash]  # by state


def hash_files(inputs: BuildInput, job: HashJob) -> FileHashes:
    hashes = prefetch(inputs.hash_file, job.values(), threads=DECODE_THREADS, ahead=DECODE_THREADS)
    return FileHashes(files={state: found for state, found in zip(job, hashes, strict=True) if found})


class HashCache:
    """The hash of each clip's file, cached in `out`. It is complete once `add` has the result of each of `jobs()`."""

    def __init__(self, inputs: BuildInput, clips: Sequence[Clip], out: Location) -> None:
        self._folder = out / _HASHES
        self._clips, self._files, self._signatures = clips, SpillDict[str, FileHash](), SpillDict[str, Signature]()
        states: Iterable[str | None] = map(inputs.file_state, clips)
        if isinstance(inputs.path, S3Path) or any(is_s3(clip.media) for clip in clips[:1]):
            states = prefetch(inputs.file_state, clips, threads=CONNECTIONS, ahead=CONNECTIONS)
        self._states = SpillList((state and _digest(state.encode()) for state in states), IN_ORDER)
        for hashes in _cached_hashes(out):
            self._remember(hashes)

    def jobs(self) -> tuple[Mapping[int, HashJob], int]:
        """Group the files that are new or changed, and count them."""
        places = SpillDict((state, at) for at, state in enumerate(self._states) if state and state not in self._files)
        left = SpillList(places.pairs(), IN_ORDER)
        parts = {start: left[start : start + FILES_PER_JOB] for start in range(0, len(left), FILES_PER_JOB)}
        return Computed(lambda _, part: {state: self._clips[at] for state, at in part}, parts), len(left)

    def add(self, hashes: FileHashes) -> None:
        if hashes.files:
            write_file(self._folder / f"{_digest(data := hashes.model_dump_json().encode())}.json", data)
            self._remember(hashes)

    def by_id(self) -> Mapping[str, FileHash | None]:
        """Return the exact hash for each clip that has a file, or None if the file cannot be opened."""
        states = zip(self._clips, self._states, strict=True)
        return SpillDict((clip.id, self._files.get(state)) for clip, state in states if state)

    def originals(self, hashes: Mapping[str, None]) -> Mapping[str, str]:
        """Map each of these hashes of files to one that all copies of that file share."""
        pictures = spill_set(sha256 for sha256 in hashes if sha256 in self._signatures)
        copies = find_copies(Computed(lambda sha256, _: self._signatures[sha256], pictures))
        return Computed(lambda sha256, _: copies.get(sha256, sha256), hashes)

    def _remember(self, hashes: FileHashes) -> None:
        for state, file in hashes.files.items():
            self._files[state] = replace(file, signature=None)
            if file.signature:
                self._signatures[file.sha256] = file.signature


def stored_copies(out: Location) -> Mapping[str, str]:
    """For the files that were built into a folder, map the hashes of copies to one that they share."""
    files = (file for hashes in _cached_hashes(out) for file in hashes.files.values())
    return find_copies(SpillDict((file.sha256, file.signature) for file in files if file.signature))


def _cached_hashes(out: Location) -> Iterable[FileHashes]:
    files: Iterable[Location] = (out / _HASHES).glob("[!.]*.json")
    cached = prefetch(partial(load_if_intact, FileHashes), files, threads=DECODE_THREADS, ahead=DECODE_THREADS)
    return filter(None, cached)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
