"""Writing a part of a video as a file of its own."""

from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc

from reelcap.datasets.media.frames import Span
from reelcap.datasets.media.loading import AS_SHOWN, MediaFile

_TICK = Fraction(1, 90_000)
_ENCODER_OPTIONS = {"crf": "18", "preset": "veryfast", "threads": "1"}


def write_clip(file: MediaFile, span: Span, out: Path) -> None:
    """Encode exactly the part's frames as H.264 in MP4: upright, in standard colours, and without sound."""
    with file.sampler(AS_SHOWN, AS_SHOWN) as sampler, av.open(f"file:{out}", "w", "mp4") as container:
        rate = Fraction(sampler.info.fps or 25).limit_denominator(1001)
        stream, pictures = container.add_stream("libx264", rate, _ENCODER_OPTIONS), sampler.play(span)
        first, latest = next(pictures), -1
        encoder = stream.codec_context
        encoder.width, encoder.height = (max(2, side - side % 2) for side in first[1].size)
        encoder.pix_fmt, encoder.time_base, encoder.colorspace = "yuv420p", _TICK, Colorspace.ITU709
        encoder.color_primaries, encoder.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        for seconds, picture in chain([first], pictures):
            frame = av.VideoFrame.from_image(picture).reformat(
                encoder.width, encoder.height, "yuv420p", dst_colorspace=Colorspace.ITU709, threads=1
            )
            frame.pts = latest = max(latest + 1, round(seconds / _TICK))
            frame.time_base = _TICK
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
