"""Still and animated images, through Pillow."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from reelcap.datasets.pictures import (
    TOO_MANY_PIXELS,
    WHOLE,
    Fit,
    Span,
    UnusableMedia,
    check_pixels,
    span_centres,
    span_ticks,
    window_around,
)

# Named, because some of Pillow's other readers start programs (EPS) or claim videos (MPEG).
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
# The further frames of a JPEG or TIFF are previews or pages, not motion.
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")


def open_image(path: Path) -> Image.Image | None:
    """Read the header, or return None if the content is not an image."""
    try:
        return Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        return None
    except Image.DecompressionBombError:
        raise UnusableMedia(TOO_MANY_PIXELS) from None


def sample_image(image: Image.Image, count: int, shorter_side: int, span: Span) -> Iterator[Image.Image]:
    """Yield `count` upright 8-bit pictures of an animation, or the one of a still image."""
    check_pixels(*image.size)
    if not _is_animated(image):
        if span != WHOLE:
            raise UnusableMedia("a still image has no start or end; leave them empty")
        # A large JPEG decodes at a fraction of its size; three times the target leaves the filter enough to work on.
        image.draft(None, (3 * shorter_side, 3 * shorter_side))
        yield _as_viewed(image)
        return
    for number in _sampled_numbers(image, count, span)[0]:
        image.seek(number)
        yield _as_viewed(image)


def image_windows(image: Image.Image, count: int, length: int, fit: Fit, span: Span) -> list[list[Image.Image]]:
    """Return `length` consecutive pictures around each one that `sample_image` yields."""
    check_pixels(*image.size)
    centres, total = _sampled_numbers(image, count, span) if _is_animated(image) else ([0], 1)
    windows = [window_around(centre, total, length) for centre in centres]
    squares = {}
    for number in sorted(set().union(*windows)):
        if total > 1:
            image.seek(number)
        squares[number] = fit(_as_viewed(image), 1.0)
    return [[squares[number] for number in window] for window in windows]


def image_seconds(image: Image.Image) -> float | None:
    check_pixels(*image.size)
    return sum(map(_milliseconds_shown, ImageSequence.Iterator(image))) / 1000 if _is_animated(image) else None


def _is_animated(image: Image.Image) -> bool:
    return image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)


def _sampled_numbers(image: Image.Image, count: int, span: Span) -> tuple[list[int], int]:
    """Return the numbers of the frames shown at the centres of `count` equal spans, and how many frames there are."""
    ends = list(accumulate(map(_milliseconds_shown, ImageSequence.Iterator(image))))
    moments = span_centres(*span_ticks(span, 0, ends[-1], 0.001), count)
    return [min(bisect_right(ends, moment), len(ends) - 1) for moment in moments], len(ends)


def _milliseconds_shown(frame: Image.Image) -> int:
    check_pixels(*frame.size)  # a GIF's canvas may grow
    frame.load()  # WebP learns the duration only now
    duration = round(frame.info.get("duration", 0))
    return duration if duration > 10 else 100  # as browsers play it


def _as_viewed(image: Image.Image) -> Image.Image:
    picture = ImageOps.exif_transpose(image)
    if picture.mode == "F" or picture.mode.startswith("I"):
        # Pillow's own conversion clips deep grey at 255 where a viewer scales it.
        white = 1.0 if picture.mode == "F" else 65535.0
        levels = np.nan_to_num(np.asarray(picture, np.float32)) * (255 / white)
        return Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))
    return picture
