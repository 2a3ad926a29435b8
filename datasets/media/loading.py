"""Load a media file as frames. Building shards and captioning both go through here."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

import numpy as np
from PIL import Image

from reelcap.base.errors import ReelcapError
from reelcap.datasets.media.files import MediaError
from reelcap.datasets.media.frames import (
    MAX_PIXELS,
    WHOLE,
    MediaInfo,
    Sampling,
    Span,
    UnusableMedia,
    fit_square,
    fit_window_frame,
    opaque,
)
from reelcap.datasets.media.images import ImageSampler, open_image
from reelcap.datasets.media.video import VideoSampler

DECODER_VERSION = 2  # raised when some file's frames change, so that a rebuild does not keep the old ones
_AMPLE_DETAIL = 3  # times the target leaves the resizing filter enough to work on
# Span centres often fall between two frames, where a copy with rounded timestamps would show the other one.
_OFF_BOUNDARY_SECONDS = 0.007


def _as_shown(picture: Image.Image, aspect: float) -> Image.Image:
    return opaque(picture).resize((round(picture.width * aspect) or 1, picture.height))


AS_SHOWN = Sampling(1, MAX_PIXELS, _as_shown)  # at full size, with square pixels


class MediaFile:
    """A file that stays open between its parts, so that parts in order cost one pass. For one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._samplers: dict[object, ImageSampler | VideoSampler] = {}

    def close(self) -> None:
        while self._samplers:
            self._samplers.popitem()[1].close()

    def info(self) -> MediaInfo:
        """It costs nothing after `sample`. Raises MediaError."""
        if self._samplers:
            return next(iter(self._samplers.values())).info
        with self.sampler(AS_SHOWN, AS_SHOWN) as sampler:
            return sampler.info

    def sample(self, key: object, sampling: Sampling, count: int, span: Span) -> np.ndarray:
        """uint8 `[F, window, size, size, 3]`. Raises MediaError."""
        with self.sampler(key, sampling) as sampler:
            return np.array([[np.asarray(square) for square in window] for window in sampler.windows(count, span)])

    @contextmanager
    def sampler(self, key: object, sampling: Sampling) -> Iterator[ImageSampler | VideoSampler]:
        """Calls with one `key` share a place in the file. Any error in the block becomes a MediaError."""
        with _decoding(self.path):
            if key not in self._samplers:
                self._samplers[key] = _open(self.path, sampling)
            yield self._samplers[key]


def load_frames(
    path: Path | MediaFile, *, count: int, size: int, crop_fraction: float = 1.0, span: Span = WHOLE
) -> np.ndarray:
    """Return uint8 RGB `[F, size, size, 3]`: `count` frames of a video or an animation, or one of a still image.

    The frames are those shown at the centres of `count` equal spans. Each is resized so that its shorter side is
    `round(size / crop_fraction)`, then cropped at the centre. Safe to call from several threads.
    """
    if count < 1 or size < 1 or not 0 < crop_fraction <= 1:
        raise ReelcapError(
            f"frames and size must be at least 1 and the crop fraction in (0, 1], not {count}, {size}, {crop_fraction}"
        )
    side = round(size / crop_fraction)
    sampling = Sampling(1, _AMPLE_DETAIL * side, lambda picture, aspect: fit_square(picture, size, side, aspect))
    with _opened(path) as file:
        return file.sample((size, side), sampling, count, span)[:, 0]


def load_whole_frames(path: Path | MediaFile, *, count: int, longest: int, span: Span = WHOLE) -> np.ndarray:
    """Return the same frames uncropped, `[F, height, width, 3]`, shrunk only as far as a side exceeds `longest`."""
    sizes: list[tuple[int, int]] = []

    def fit(picture: Image.Image, aspect: float) -> Image.Image:
        picture = _as_shown(picture, aspect)
        picture.thumbnail((longest, longest), reducing_gap=None)
        sizes.append(picture.size)
        return picture.resize(sizes[0])  # a video's size may change midway

    with _opened(path) as file:
        return file.sample(longest, Sampling(1, _AMPLE_DETAIL * longest, fit), count, span)[:, 0]


def load_windows(
    path: Path | MediaFile, *, count: int, length: int, size: int, resize: tuple[int, ...], span: Span = WHOLE
) -> np.ndarray:
    """Return uint8 RGB `[F, length, size, size, 3]`: consecutive frames around each one that `load_frames` gives."""
    detail = _AMPLE_DETAIL * min(resize)
    sampling = Sampling(length, detail, lambda picture, aspect: fit_window_frame(picture, size, resize, aspect))
    with _opened(path) as file:
        return file.sample((length, size, resize), sampling, count, span)


def load_thumbnails(path: Path, *, count: int, size: int) -> np.ndarray:
    """Return uint8 RGB `[F, size, size, 3]`: whole pictures squeezed to squares, for comparing a file with copies."""

    def squeeze(picture: Image.Image, _aspect: float) -> Image.Image:
        return opaque(picture).resize((size, size), Image.Resampling.BILINEAR)

    with _decoding(path), closing(_open(path, Sampling(1, _AMPLE_DETAIL * size, squeeze))) as sampler:
        span = (_OFF_BOUNDARY_SECONDS, None) if (sampler.info.seconds or 0) > _OFF_BOUNDARY_SECONDS else WHOLE
        return np.array([np.asarray(square) for (square,) in sampler.windows(count, span)])


def media_seconds(path: Path | MediaFile) -> float | None:
    """How long it plays. None for a still image."""
    with _opened(path) as file:
        return file.info().seconds


def _open(path: Path, sampling: Sampling) -> ImageSampler | VideoSampler:
    image = open_image(path)
    return VideoSampler(path, sampling) if image is None else ImageSampler(path, image, sampling)


def _opened(path: Path | MediaFile) -> AbstractContextManager[MediaFile]:
    return nullcontext(path) if isinstance(path, MediaFile) else closing(MediaFile(path))


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        if not path.is_file():
            raise UnusableMedia("not a file" if path.exists() else "file not found")
        if path.stat().st_size == 0:
            raise UnusableMedia("empty file")
        yield
    except UnusableMedia as error:
        raise MediaError(path, str(error)) from None
    except Exception as error:  # on a broken file the decoders raise anything from IndexError to SyntaxError
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise MediaError(path, f"cannot decode: {cause}") from error
