"""Small pictures of each clip, for people: shards of features keep no frames."""

import io
import zipfile
from collections.abc import Sequence

import numpy as np
from PIL import Image

from reelcap.datasets.media.duplicates import Signature, compute_signature
from reelcap.datasets.media.frames import span_centres

SIDE, MOST_FRAMES, QUALITY = 112, 8, 75


def make_preview(frames: np.ndarray) -> bytes:
    """Return a JPEG of evenly spaced frames, as squares side by side."""
    shown = span_centres(0, len(frames), min(MOST_FRAMES, len(frames)))
    strip = Image.new("RGB", (SIDE * len(shown), SIDE))
    for column, number in enumerate(shown):
        strip.paste(Image.fromarray(frames[number]).resize((SIDE, SIDE), Image.Resampling.BILINEAR), (SIDE * column, 0))
    buffer = io.BytesIO()
    strip.save(buffer, "JPEG", quality=QUALITY)
    return buffer.getvalue()


def preview_frames(preview: bytes, most: int = MOST_FRAMES) -> list[Image.Image]:
    strip = Image.open(io.BytesIO(preview), formats=["JPEG"])
    side, count = strip.height, strip.width // strip.height
    return [strip.crop((side * at, 0, side * (at + 1), side)) for at in span_centres(0, count, min(most, count))]


def pack_previews(previews: Sequence[bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, preview in enumerate(previews):
            archive.writestr(zipfile.ZipInfo(f"{number:06d}.jpg"), preview)  # with no date, so equal each time
    return buffer.getvalue()


def unpack_previews(packed: bytes) -> list[bytes]:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return [archive.read(name) for name in archive.namelist()]


def sign_preview(preview: bytes) -> Signature:
    """Compute the signature by which copies are found, where the files are not at hand."""
    frames = np.stack([np.asarray(frame) for frame in preview_frames(preview)])
    return compute_signature(lambda count: frames if len(frames) == 1 else frames[span_centres(0, len(frames), count)])
