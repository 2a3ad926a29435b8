"""Where a build gets what it stores of a clip: from a media file, or from features that exist already."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from reelcap.base.errors import ReelcapError
from reelcap.base.files import sha256_of
from reelcap.base.settings import VisualSpec
from reelcap.datasets.clips import Clip, canonical_path
from reelcap.datasets.media.duplicates import FRAME_SIDE, Signature, compute_signature
from reelcap.datasets.media.features import FeatureAxes, FeatureStore, join_features, readable_sample
from reelcap.datasets.media.files import MediaError, media_file, media_state
from reelcap.datasets.media.loading import DECODER_VERSION, load_thumbnails
from reelcap.datasets.shards.samples import APPEARANCE, Pixels, sample_pixels
from reelcap.datasets.shards.splits import clip_key


@dataclass(frozen=True, slots=True)
class FileHash:
    """The exact and the perceptual hash of a clip's file."""

    sha256: str
    signature: Signature | None = None  # None for features, and for a file that cannot be decoded
    readable: bool = True


class MediaFolder:
    """The clips' videos and images. `ImportedFeatures` has the same methods."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.roots = [str(path.resolve())]  # what the user named

    def key(self, clip: Clip) -> Hashable:
        """Return what the clip is looked up by."""
        return clip_key(clip)

    def file_state(self, clip: Clip) -> str | None:
        """Return a text that changes when the clip's file does, or None if it is missing."""
        state = media_state(self.path, clip.media)
        return None if state is None else str((self.roots, clip.media, state, DECODER_VERSION))

    def hash_file(self, clip: Clip) -> FileHash | None:
        """Hash the clip's whole file. Returns None if it cannot be opened."""
        try:
            with media_file(self.path, clip.media) as file:
                sha256 = sha256_of(file)
                try:
                    return FileHash(
                        sha256, compute_signature(lambda count: load_thumbnails(file, count=count, size=FRAME_SIDE))
                    )
                except MediaError:
                    return FileHash(sha256, readable=False)
        except (MediaError, OSError):
            return None

    def load(self, clip: Clip, visual: VisualSpec) -> Pixels:
        """Decode the clip. Raises MediaError if it cannot be used."""
        with media_file(self.path, clip.media) as file:
            return sample_pixels(file, visual, (clip.start, clip.end))

    def unmounted_folder(self, clip: Clip) -> Path | None:
        """Find the broken link or empty subfolder on a missing file's path, which an unmounted drive leaves."""
        file = self.path / canonical_path(clip.media)
        last = next((path for path in (file, *file.parents) if path.is_symlink() or path.exists()), self.path)
        if self.path.is_relative_to(last):
            return None
        return last if not last.exists() or (last.is_dir() and not any(last.iterdir())) else None

    def first_present(self, clips: Sequence[Clip]) -> Clip:
        """Return the first clip that has a file. Raises ReelcapError if none has."""
        if not self.path.is_dir():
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
