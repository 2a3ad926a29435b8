"""Where a build gets what it stores of a clip: from a media file, or from features that exist already."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from reelcap.datasets.clips import Clip
from reelcap.datasets.imported import FeatureStore, join_features
from reelcap.datasets.media_files import MediaError, media_file, media_state
from reelcap.datasets.samples import APPEARANCE, Pixels, sample_pixels
from reelcap.errors import ReelcapError
from reelcap.settings import VisualSpec


class Source(Protocol):
    path: Path

    def state(self, clip: Clip) -> object:
        """Changes when the clip's files do, and is None if they are not there."""

    def load(self, clip: Clip, visual: VisualSpec) -> Pixels:
        """Raises MediaError for a clip that cannot be used."""

    def first_present(self, clips: Sequence[Clip]) -> Clip:
        """Raises ReelcapError if none is."""


class MediaFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def state(self, clip: Clip) -> object:
        return media_state(self.path, clip.media)

    def load(self, clip: Clip, visual: VisualSpec) -> Pixels:
        with media_file(self.path, clip.media) as file:
            return sample_pixels(file, visual, (clip.start, clip.end))

    def first_present(self, clips: Sequence[Clip]) -> Clip:
        if not self.path.is_dir():
            raise ReelcapError(f"{self.path} is not a folder: --media names the folder that holds the clips")
        for clip in filter(self.state, clips):
            return clip
        raise ReelcapError(f"{self.path} holds none of the {len(clips)} clips, such as {clips[0].media}: check --media")


class ImportedFeatures:
    """The features of several stores are joined, as appearance and motion are."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.stores = [FeatureStore(path.absolute()) for path in paths]
        self.path = self.stores[0].path

    def __reduce__(self) -> tuple[object, ...]:
        return ImportedFeatures, ([store.path for store in self.stores],)  # an open file does not travel

    def state(self, clip: Clip) -> object:
        states = [store.state(clip) for store in self.stores]
        return states if all(states) else None

    def load(self, clip: Clip, visual: VisualSpec) -> Pixels:
        parts = [store.read(clip) for store in self.stores]
        return {APPEARANCE: join_features(parts, visual.frames, visual.streams[APPEARANCE], self.path)}

    def first_present(self, clips: Sequence[Clip]) -> Clip:
        for clip in filter(self.state, clips):
            return clip
        raise ReelcapError(
            f"{' with '.join(str(store.path) for store in self.stores)} has features for none of the {len(clips)} "
            f"clips, such as {clips[0].id}: name each file or key after its clip's id"
        )

    def width(self, clips: Sequence[Clip]) -> int:
        """The commonest among the first clips that can be read."""
        shapes: list[list[tuple[int, ...]]] = []
        for clip in clips:
            with suppress(MediaError):
                shapes.append([store.read(clip).shape for store in self.stores])
            if len(shapes) == 9:
                break
        shapes = shapes or [[store.read(self.first_present(clips)).shape for store in self.stores]]  # says why not
        for store, own in zip(self.stores, zip(*shapes, strict=True), strict=True):
            heights, widths = (set(lengths) for lengths in zip(*own, strict=True))
            if len(heights) == 1 and len(widths) > 1 and min(heights) > max(widths):
                raise ReelcapError(
                    f"{store.path} seems to hold [width, frames], such as {list(own[0])}: transpose them"
                )
        totals = [sum(width for _, width in own) for own in shapes]
        return max(totals, key=totals.count)
