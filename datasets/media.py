"""Load a media file as frames. Building shards and captioning both go through here."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from reelcap.datasets.images import image_seconds, image_windows, open_image, sample_image
from reelcap.datasets.media_files import MediaError
from reelcap.datasets.pictures import WHOLE, Span, UnusableMedia, fit_square, fit_window_frame
from reelcap.datasets.video import sample_video, video_seconds, video_windows
from reelcap.errors import ReelcapError


def load_frames(path: Path, *, count: int, size: int, crop_fraction: float = 1.0, span: Span = WHOLE) -> np.ndarray:
    """Return uint8 RGB `[F, size, size, 3]`: `count` frames of a video or an animation, or one of a still image.

    The frames are those shown at the centres of `count` equal spans. Each is resized so that its shorter side is
    `round(size / crop_fraction)`, then cropped at the centre. Safe to call from several threads.
    """
    if count < 1 or size < 1 or not 0 < crop_fraction <= 1:
        raise ReelcapError(
            f"frames and size must be at least 1 and the crop fraction in (0, 1], not {count}, {size}, {crop_fraction}"
        )
    side = round(size / crop_fraction)
    with _decoding(path):
        if image := open_image(path):
            with image:
                squares = [fit_square(picture, size, side) for picture in sample_image(image, count, side, span)]
        else:
            squares = [fit_square(picture, size, side, aspect) for picture, aspect in sample_video(path, count, span)]
    return np.stack([np.asarray(square) for square in squares])


def load_windows(
    path: Path, *, count: int, length: int, size: int, resize: tuple[int, ...], span: Span = WHOLE
) -> np.ndarray:
    """Return uint8 RGB `[F, length, size, size, 3]`: consecutive frames around each one that `load_frames` gives."""

    def fit(picture: Image.Image, aspect: float) -> Image.Image:
        return fit_window_frame(picture, size, resize, aspect)

    with _decoding(path):
        if image := open_image(path):
            with image:
                windows = image_windows(image, count, length, fit, span)
        else:
            windows = video_windows(path, count, length, fit, span)
    return np.stack([np.stack([np.asarray(square) for square in window]) for window in windows])


def media_seconds(path: Path) -> float | None:
    """How long it plays. None for a still image."""
    with _decoding(path):
        if image := open_image(path):
            with image:
                return image_seconds(image)
        return video_seconds(path)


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
