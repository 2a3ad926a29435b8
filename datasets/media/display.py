"""From a decoded video frame to the picture that a player shows."""

import struct

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from reelcap.datasets.media.colour import apply_profile, needs_mapping, to_standard


class Display:
    """Shows a stream's frames. Those that need their colours mapped are first shrunk towards `detail` pixels."""

    def __init__(self, stream: av.VideoStream, first: av.VideoFrame, first_aspect: float | None, detail: int) -> None:
        self._transposes, self._detail = _transposes(first), detail
        profile = first.side_data.get("ICC_PROFILE")
        self._profile = None if profile is None else bytes(profile)
        self._declared_aspect, self._first_aspect = float(stream.sample_aspect_ratio or 1), first_aspect
        self._reformatter = VideoReformatter()

    def show(self, frame: av.VideoFrame, coded_aspect: float | None) -> tuple[Image.Image, float]:
        """The upright picture in 8-bit standard colours, and its pixel aspect ratio."""
        # The container overrules the decoder, until the shape changes in mid-stream as a broadcast's does.
        aspect = self._declared_aspect if coded_aspect == self._first_aspect else coded_aspect or 1
        has_alpha = frame.format.has_palette or any(part.is_alpha for part in frame.format.components)
        # An interlaced frame weaves two moments together. One field is one moment.
        rows = 2 if frame.interlaced_frame and frame.height > 1 else 1
        if needs_mapping(frame.color_trc, frame.color_primaries):
            shrink = max(1, min(frame.width, frame.height // rows) // self._detail)
            width, height = frame.width // shrink, frame.height // rows // shrink * rows
            deep = self._reformatter.reformat(frame, width, height, "gbrap16le", interpolation="AREA", threads=1)
            levels = deep.to_ndarray()[::rows, :, : 4 if has_alpha else 3] / np.float32(65535)
            picture = to_standard(levels, frame.color_trc, frame.color_primaries)
        else:
            shallow = self._reformatter.reformat(frame, format="rgba" if has_alpha else "rgb24", threads=1)
            picture = apply_profile(Image.fromarray(shallow.to_ndarray()[::rows]), self._profile)
        for transpose in self._transposes:
            picture = picture.transpose(transpose)
        return picture, rows / aspect if Image.Transpose.TRANSPOSE in self._transposes else aspect / rows


def _transposes(frame: av.VideoFrame) -> list[Image.Transpose]:
    """Express the display matrix, which maps (x, y) to (ax + cy, bx + dy), as a transposition and flips."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return []
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    sideways = abs(b) > abs(a)
    needed = {
        Image.Transpose.TRANSPOSE: sideways,
        Image.Transpose.FLIP_LEFT_RIGHT: (c if sideways else a) < 0,
        Image.Transpose.FLIP_TOP_BOTTOM: (b if sideways else d) < 0,
    }
    return [transpose for transpose, is_needed in needed.items() if is_needed]
