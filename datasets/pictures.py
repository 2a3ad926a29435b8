"""What video and images share: the limit on pixels, the moments to sample, and resizing."""

from PIL import Image

MAX_PIXELS = 150_000_000
TOO_MANY_PIXELS = f"the picture has more than {MAX_PIXELS:,} pixels"


class UnusableMedia(Exception):
    """A decoder's reason to refuse a file. `load_frames` adds the path."""


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnusableMedia(TOO_MANY_PIXELS)


def span_centres(start: int, end: int, count: int) -> list[int]:
    """Return the centres of `count` equal spans, rounded down to whole ticks."""
    return [start + (2 * span + 1) * (end - start) // (2 * count) for span in range(count)]


def fit_square(picture: Image.Image, size: int, shorter_side: int, pixel_aspect: float = 1.0) -> Image.Image:
    """Resize to `shorter_side` and crop the central `size` × `size`, in RGB, with transparent parts white."""
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    if picture.mode != "RGB":
        picture = picture.convert("RGB")
    shown = (picture.width * pixel_aspect, picture.height)
    width, height = (max(shorter_side, int(side * shorter_side / min(shown))) for side in shown)
    left, top = round((width - size) / 2), round((height - size) / 2)
    # Resampling only the part that is kept gives the same pixels, and a thin strip cannot grow huge.
    box = (
        left * picture.width / width,
        top * picture.height / height,
        (left + size) * picture.width / width,
        (top + size) * picture.height / height,
    )
    return picture.resize((size, size), Image.Resampling.BICUBIC, box)
