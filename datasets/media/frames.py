"""What video and images share: the limit on pixels, the moments to sample, and resizing."""

from collections.abc import Callable
from typing import NamedTuple

from PIL import Image

MAX_PIXELS = 150_000_000
TOO_MANY_PIXELS = f"the picture has more than {MAX_PIXELS:,} pixels"

# A part of a video, in seconds from its first frame. None stands for its beginning or its end.
Span = tuple[float | None, float | None]
WHOLE: Span = (None, None)
_ROUNDING_SECONDS = 1  # people round times
_MAX_DOUBTFUL_SHARE = 0.2


class Sampling(NamedTuple):
    """What a network takes at each sampled moment."""

    window: int  # consecutive frames
    detail: int  # a shorter side that is ample for `fit`, so a larger picture may be shrunk towards it first
    fit: Callable[[Image.Image, float], Image.Image]  # from a picture and its pixel aspect ratio to a square


class MediaInfo(NamedTuple):
    """The size of the picture as a player shows it. A still image has no length and no frame rate."""

    width: int
    height: int
    seconds: float | None = None
    fps: float | None = None


class UnusableMedia(Exception):
    """A decoder's reason to refuse a file. `load_frames` adds the path."""


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnusableMedia(TOO_MANY_PIXELS)


def span_centres(start: int, end: int, count: int) -> list[int]:
    """Return the centres of `count` equal spans, rounded down to whole ticks."""
    return [start + (2 * span + 1) * (end - start) // (2 * count) for span in range(count)]


def span_ticks(span: Span, start: int, end: int, tick: float) -> tuple[int, int]:
    """Return where `span` lies in a video that runs from `start` to `end`, in ticks of `tick` seconds.

    It is clipped at the end. Raises UnusableMedia if it starts after that, or if the video is this very part, cut out.
    """
    first, last, seconds = span[0] or 0, span[1], (end - start) * tick
    is_cut_out = (
        last is not None
        and last > seconds + _ROUNDING_SECONDS
        and abs(last - first - seconds) <= min(_ROUNDING_SECONDS, seconds / 10)
        and first > _MAX_DOUBTFUL_SHARE * seconds  # or else both readings give much the same frames
    )
    if span != WHOLE and (first >= seconds or is_cut_out):
        raise UnusableMedia(
            f"it lasts {seconds:.1f} s, and its times reach {last or first:g} s; for clips that are already cut, "
            "leave out start and end"
        )
    return start + round(first / tick), end if last is None or last >= seconds else start + round(last / tick)


def window_around(centre: int, total: int, length: int) -> list[int]:
    """Return `length` consecutive frame numbers, moved inwards at the ends. With too few, each frame is repeated."""
    if total < length:
        return span_centres(0, total, length)
    first = min(max(centre - length // 2, 0), total - length)
    return list(range(first, first + length))


def fit_square(picture: Image.Image, size: int, shorter_side: int, pixel_aspect: float = 1.0) -> Image.Image:
    """Resize to `shorter_side` and crop the central `size` × `size`, in RGB, with transparent parts white."""
    picture = opaque(picture)
    # Resampling only the part that is kept gives the same pixels, and a thin strip cannot grow huge.
    box = _central_box(picture, size, *_scaled(picture, shorter_side, pixel_aspect))
    return picture.resize((size, size), Image.Resampling.BICUBIC, box)


def fit_window_frame(picture: Image.Image, size: int, resize: tuple[int, ...], pixel_aspect: float) -> Image.Image:
    """As torchvision's video models were trained: to a height and width or a shorter side, with no antialiasing."""
    width, height = resize[::-1] if len(resize) == 2 else _scaled(picture, resize[0], pixel_aspect)
    box = _central_box(picture, size, width, height)
    return opaque(picture).transform((size, size), Image.Transform.EXTENT, box, Image.Resampling.BILINEAR)


def opaque(picture: Image.Image) -> Image.Image:
    """In RGB, with transparent parts white."""
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _scaled(picture: Image.Image, shorter_side: int, pixel_aspect: float) -> list[int]:
    shown = (picture.width * pixel_aspect, picture.height)
    return [max(shorter_side, int(side * shorter_side / min(shown))) for side in shown]


def _central_box(picture: Image.Image, size: int, width: int, height: int) -> tuple[float, float, float, float]:
    """The part of `picture` that is the central square once it is resized to `width` × `height`."""
    left, top = round((width - size) / 2), round((height - size) / 2)
    return (
        left * picture.width / width,
        top * picture.height / height,
        (left + size) * picture.width / width,
        (top + size) * picture.height / height,
    )
