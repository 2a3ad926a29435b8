"""Features that were extracted elsewhere: a `.npy` or `.npz` for each clip, or one `.npz` or HDF5 file for all."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from math import prod
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.lib import format as npy

from reelcap.base.errors import ReelcapError
from reelcap.datasets.clips import Clip
from reelcap.datasets.media.files import MEDIA_EXTENSIONS, MediaError, find_media
from reelcap.datasets.media.frames import UnusableMedia, span_centres

FEATURE_EXTENSIONS, HDF5_EXTENSIONS = (".npy", ".npz"), (".h5", ".hdf5", ".hdf", ".he5")
MAX_VALUES = 100_000_000  # of one clip
NEEDS_FEATURES = "this model was trained on imported features: give the clip's .npy or .npz"
# Extraction scripts often keep the video's own extension, as in `clip.avi.npy`.
_ENDINGS = tuple(media + own for media in ("", ".mp4", ".avi", ".jpg") for own in FEATURE_EXTENSIONS)
_USUAL_NAMES = ("features", "feats", "feat")
SAMPLED_CLIPS = 32

FeatureAxes = Literal["frames,width", "width,frames"]
Result = TypeVar("Result")


class FeatureStore:
    """One folder or file of features."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_folder = path, path.is_dir()
        self.is_transposed = False  # its arrays are [width, frames]
        if not path.exists():
            raise ReelcapError(
                f"{path} does not exist: --features names a folder of .npy files, or a .npz or HDF5 file"
            )
        if not self._is_folder and path.suffix.lower() not in (".npz", *HDF5_EXTENSIONS):
            raise ReelcapError(
                f"{path} does not say which features are whose: give a folder with ID.npy for each clip, or a .npz "
                "or HDF5 file whose keys are the ids"
            )

    def state(self, clip: Clip) -> str | None:
        """Where the clip's features are, if anywhere, with that file's size and times."""
        if (found := self._find(clip)) is None:
            return None
        status = (found if isinstance(found, Path) else self.path).stat()
        return str((str(self.path), str(found), status.st_size, status.st_mtime_ns, status.st_ctime_ns))

    def read(self, clip: Clip) -> np.ndarray:
        """The clip's features, [rows, width]. Raises MediaError if they are missing or unusable."""
        rows = self._as_saved(clip)
        return rows.T if self.is_transposed and len(rows) > 1 else rows

    def choose_axes(self, clips: Sequence[Clip], axes: FeatureAxes | None) -> None:
        """Take the order of the axes from `axes`, or from the shapes: the width is the same for all clips.

        Raises ReelcapError if all shapes are equal and taller than wide, which either order could give.
        """
        self.is_transposed = axes == "width,frames"
        shapes = [] if axes else [rows.shape for rows in readable_sample(self._as_saved, clips) if len(rows) > 1]
        if not shapes:
            return
        heights, widths = (Counter(lengths) for lengths in zip(*shapes, strict=True))
        (height, alike_heights), (width, alike_widths) = heights.most_common(1)[0], widths.most_common(1)[0]
        if alike_heights > alike_widths:
            # Not so if a few arrays are from a narrower or wider encoder.
            self.is_transposed = height > width or (2 * alike_widths <= len(shapes) and len(widths) > 2)
        elif height > width and alike_heights == alike_widths and 2 * alike_heights > len(shapes):
            raise ReelcapError(
                f"{self.path} holds arrays of {[height, width]}: pass --feature-axes width,frames if that is {width} "
                f"frames of width {height}, or --feature-axes frames,width if it is {height} frames"
            )

    def _as_saved(self, clip: Clip) -> np.ndarray:
        if (found := self._find(clip)) is None:
            part = " for this part; name them by its id" if clip.start or clip.end else ""
            raise MediaError(self.path, f"no features in {self.path.name}{part}")
        if isinstance(found, Path):
            return read_feature_file(found)
        with _reading(self.path):
            return _rows(_array(self._archive, found))

    def _find(self, clip: Clip) -> Path | str | None:
        media = PurePosixPath(clip.media.replace("\\", "/"))
        bare = str(media.with_suffix("")) if media.suffix.lower() in MEDIA_EXTENSIONS else str(media)
        # A whole video's features do not say which rows a part has.
        by_media = None if clip.start or clip.end else self._named(str(media)) or self._named(bare)
        by_id = by_media if clip.id == clip.media else self._named(clip.id)
        if by_id and by_media and by_id != by_media:
            raise ReelcapError(
                f"the features of clip {clip.id} could be {by_id} or {by_media}: leave out its id, or its media"
            )
        return by_id or by_media

    def _named(self, name: str) -> Path | str | None:
        if not self._is_folder:
            return name if name in self._names else None
        return find_media(self.path, name, ("",) if name.lower().endswith(FEATURE_EXTENSIONS) else _ENDINGS)

    @cached_property
    def _names(self) -> Any:
        """NumPy would search a list for each."""
        return set(self._archive) if isinstance(self._archive, np.lib.npyio.NpzFile) else self._archive

    @cached_property
    def _archive(self) -> Any:
        with _reading(self.path):
            return _open(self.path)


def readable_sample(read: Callable[[Clip], Result], clips: Sequence[Clip]) -> list[Result]:
    """What `read` gives for up to SAMPLED_CLIPS clips from all over the list, less those that it cannot read."""
    found: list[Result] = []
    step = max(1, len(clips) // SAMPLED_CLIPS)
    for clip in (clip for start in range(step) for clip in clips[start::step]):
        with suppress(MediaError):
            found.append(read(clip))
        if len(found) == SAMPLED_CLIPS:
            break
    return found


def read_feature_file(path: Path) -> np.ndarray:
    """One clip's features, [rows, width]."""
    with _reading(path):
        if isinstance(loaded := np.load(path, mmap_mode="r", allow_pickle=False), np.ndarray):
            return _rows(loaded)
        with loaded as archive:
            return _rows(_array(archive, _only_name(archive)))


def join_features(parts: Sequence[np.ndarray], frames: int, width: int, place: Path) -> np.ndarray:
    """Side by side, with at most `frames` evenly spaced rows. A part with fewer rows than another repeats them."""
    if len(parts) == 1 and parts[0].shape[1] != width and len(parts[0]) == width > 1:  # saved as [width, frames]
        parts = [parts[0].T]
    count = min(frames, max(map(len, parts)))
    joined = np.concatenate([part[span_centres(0, len(part), count)] for part in parts], 1)
    if joined.shape[1] != width:
        raise MediaError(place, f"its features are {joined.shape[1]} wide, not {width}; several kinds go side by side")
    return np.ascontiguousarray(joined)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnusableMedia as error:
        raise MediaError(path, str(error)) from None
    except Exception as error:  # NumPy's own message would advise unpickling the file
        cause = getattr(error, "strerror", None) or "it is cut short, or holds something else than arrays of numbers"
        raise MediaError(path, f"cannot read features: {cause}") from error


def _open(path: Path) -> Any:
    if path.suffix.lower() == ".npz":
        return np.lib.npyio.NpzFile(path, allow_pickle=False)  # type: ignore[arg-type]
    import h5py

    return h5py.File(path, "r")


def _array(archive: Any, name: str) -> Any:
    """An array that has not been read yet, or that is known to be small enough."""
    if isinstance(archive, np.lib.npyio.NpzFile):
        with archive.zip.open(f"{name}.npy") as member:  # type: ignore[union-attr]
            is_first_version = npy.read_magic(member) == (1, 0)
            shape, _, kind = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(member)
        _check_size(prod(shape) * max(1, kind.itemsize // 8))
        return archive[name]
    import h5py

    found = archive[name]
    if isinstance(found, h5py.Group):
        found = found[_only_name(found)]
    if found.file != archive.file or found.external or found.is_virtual:
        raise UnusableMedia("its features are a link to another file; store them in this one")
    return found


def _only_name(group: Any) -> str:
    names = list(group.keys())
    if len(chosen := names if len(names) == 1 else [name for name in names if name in _USUAL_NAMES]) != 1:
        raise UnusableMedia(f"it holds the arrays {', '.join(names[:5]) or 'none'}; name the one to use features")
    return chosen[0]


def _check_size(values: int) -> None:
    if values > MAX_VALUES:
        raise UnusableMedia(f"its features have more than {MAX_VALUES:,} values")


def _rows(array: Any) -> np.ndarray:
    _check_size(prod(array.shape))
    shape = [length for length in array.shape if length != 1]
    if array.dtype.kind not in "fiu" or len(shape) > 2 or not array.shape or 0 in shape:
        raise UnusableMedia(f"its features are {array.dtype} {list(array.shape)}; expected numbers, [frames, width]")
    with np.errstate(over="ignore"):
        rows = np.asarray(array).astype(np.float16).reshape(-1, shape[-1] if shape else 1)
    if not np.isfinite(rows).all():
        raise UnusableMedia("its features hold NaN, or values beyond ±65,504; scale them")
    return rows
