"""Still and animated images, through Pillow."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, islice, pairwise
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from reelcap.datasets.media.colour import apply_profile, needs_mapping, to_standard
from reelcap.datasets.media.demux import open_container
from reelcap.datasets.media.frames import (
    TOO_MANY_PIXELS,
    WHOLE,
    MediaInfo,
    Sampling,
    Span,
    UnusableMedia,
    check_pixels,
    span_centres,
    span_ticks,
    window_around,
)
from reelcap.datasets.media.isolation import keep_alive

# Named, because some of Pillow's other readers start programs (EPS) or claim videos (MPEG).
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
# The further frames of a JPEG, TIFF or HEIF are previews, pages or other shots, not motion.
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypheim", b"ftypheis", b"ftypmif1")


def open_image(path: Path) -> Image.Image | None:
    """Read the header, or return None if the content is not an image."""
    try:
        return Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        with path.open("rb") as file:
            if file.read(12)[4:] not in _HEIF_BRANDS:
                return None
    except Image.DecompressionBombError:
        raise UnusableMedia(TOO_MANY_PIXELS) from None
    from pillow_heif import HeifImageFile

    return HeifImageFile(path)  # FFmpeg would take one of its tiles for the picture


class ImageSampler:
    """An open image. An animation keeps its place, so that parts taken in order cost one pass."""

    def __init__(self, path: Path, image: Image.Image, sampling: Sampling) -> None:
        self._image, self._sampling = image, sampling
        self._ends: list[int] = []  # of an animation's frames, in milliseconds
        self._recent: dict[int, Image.Image] = {}  # windows overlap, and a step back starts from the top
        self._first = int(image.info.get("default_image", 0))  # an APNG may start with a poster that is not played
        try:
            check_pixels(*image.size)
            self._size = image.size
            self._colours = _colour_tags(path, image)
            if image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False):
                frames = islice(ImageSequence.Iterator(image), self._first, None)
                self._ends = list(accumulate(map(_milliseconds_shown, frames)))
            elif sampling.window == 1:
                image.draft(None, (sampling.detail, sampling.detail))  # a large JPEG decodes at a fraction of its size
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._image.close()

    @property
    def info(self) -> MediaInfo:
        """A photograph that is stored on its side has its true size once it has been sampled."""
        seconds = self._ends[-1] / 1000 if self._ends else None
        return MediaInfo(*self._size, seconds, len(self._ends) / seconds if seconds else None)

    def thumbnails(self, side: int) -> Iterator[tuple[float, np.ndarray]]:
        """Yield the time in seconds of each frame of an animation, and its picture squeezed to a square, as BGR."""
        for seconds, picture in self.play(WHOLE):
            yield seconds, np.ascontiguousarray(np.asarray(picture.convert("RGB").resize((side, side)))[:, :, ::-1])

    def play(self, span: Span) -> Iterator[tuple[float, Image.Image]]:
        """Yield each picture of a part of an animation, with the seconds from the part's start at which it appears."""
        start, end = span_ticks(span, 0, self._ends[-1], 0.001)
        for number, (appears, goes) in enumerate(pairwise([0, *self._ends])):
            if goes > start and appears < end:
                yield max(0, appears - start) / 1000, self._fit(number)

    def windows(self, count: int, span: Span) -> Iterator[list[Image.Image]]:
        """Yield the consecutive pictures around the centres of `count` equal spans, or one window of a still image."""
        if not self._ends:
            if span != WHOLE:
                raise UnusableMedia("a still image has no start or end; leave them empty")
            yield [self._fit(0)] * self._sampling.window
            return
        total = len(self._ends)
        for moment in span_centres(*span_ticks(span, 0, self._ends[-1], 0.001), count):
            centre = min(bisect_right(self._ends, moment), total - 1)
            window = window_around(centre, total, self._sampling.window)
            self._recent = {at: self._recent.get(at) or self._fit(at) for at in dict.fromkeys(window)}
            yield [self._recent[at] for at in window]

    def _fit(self, number: int) -> Image.Image:
        keep_alive()
        if self._ends:
            self._image.seek(self._first + number)
        picture = _eight_bits(ImageOps.exif_transpose(self._image))
        if (picture.width > picture.height) != (self._size[0] > self._size[1]):
            self._size = self._size[1], self._size[0]
        if needs_mapping(*self._colours):
            picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
            picture = picture.reduce(max(1, min(picture.size) // self._sampling.detail))
            picture = to_standard(np.asarray(picture, np.float32) / 255, *self._colours)
        else:
            picture = apply_profile(picture, self._image.info.get("icc_profile"))
        return self._sampling.fit(picture, 1.0)


def _milliseconds_shown(frame: Image.Image) -> int:
    keep_alive()
    check_pixels(*frame.size)  # a GIF's canvas may grow
    frame.load()  # WebP learns the duration only now
    duration = round(frame.info.get("duration", 0))
    return duration if duration > 10 else 100  # as browsers play it


def _colour_tags(path: Path, image: Image.Image) -> tuple[int, int]:
    """The transfer curve and the primaries. Pillow reads them from neither AVIF nor PNG."""
    if tags := image.info.get("nclx_profile"):
        return tags["transfer_characteristics"], tags["color_primaries"]
    if image.format == "AVIF":
        with suppress(av.FFmpegError, IndexError), open_container(path) as container:
            stream = container.streams.video[0]
            return stream.color_trc, stream.color_primaries
    if image.format == "PNG":
        with path.open("rb") as file:
            file.seek(8)
            while len(header := file.read(8)) == 8 and header[4:] != b"IDAT":
                if header[4:] == b"cICP":
                    primaries, transfer = file.read(2)
                    return transfer, primaries
                file.seek(int.from_bytes(header[:4], "big") + 4, os.SEEK_CUR)
    return ColorTrc.UNSPECIFIED, ColorPrimaries.UNSPECIFIED


def _eight_bits(picture: Image.Image) -> Image.Image:
    if picture.mode == "F" or picture.mode.startswith("I"):
        # Pillow's own conversion clips deep grey at 255 where a viewer scales it.
        white = 1.0 if picture.mode == "F" else 65535.0
        levels = np.nan_to_num(np.asarray(picture, np.float32)) * (255 / white)
        return Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))
    return picture
