"""Sample a video by its timestamps, through PyAV. Times are in ticks of the video stream's time base."""

import struct
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, dropwhile
from pathlib import Path
from typing import NamedTuple, cast

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from reelcap.datasets.media.colour import apply_profile, needs_mapping, to_standard
from reelcap.datasets.media.demux import DECODER_OPTIONS, SEEK_TO_SKIP_FRAMES, Demuxer
from reelcap.datasets.media.frames import (
    MediaInfo,
    Sampling,
    Span,
    UnusableMedia,
    span_centres,
    span_ticks,
    window_around,
)

_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own drop WebM's transparency
_MAX_FROZEN_SECONDS = 1
_ROUNDING_SECONDS = 0.001  # of the times of a part


class _Timed(NamedTuple):
    time: int
    frame: av.VideoFrame
    aspect: float | None  # of its pixels, by the decoder


class VideoSampler:
    """An open video that keeps its place, so that parts taken in order cost one pass.

    A seek is trusted only once it is seen to work; otherwise decoding starts from the top.
    """

    def __init__(self, path: Path, sampling: Sampling) -> None:
        self._file = Demuxer(path)
        self._length, self._may_seek = sampling.window, True
        self._lost: set[int] = set()  # the times of packets that could not be decoded
        self._first_packet_time: int | None = None
        try:
            # Only the stream's own decoder passes the container's rotation on to its frames.
            first = next(self._decode(self._file.packets(), with_alpha=False), None)
            if first is None:
                raise UnusableMedia("cannot decode: no frames")
            self._start = first.time
            # A frame's decode time is that of the packet which pushed it out of the decoder.
            self._delay = first.time - (self._first_packet_time or 0) if self._file.has_decode_times_only else 0
            display = _Display(self._file.stream, first.frame, first.aspect, sampling.detail)
            self._last, self._end = (time + self._delay for time in self._file.find_end(first.time))
        except BaseException:
            self.close()
            raise
        rate = self._file.stream.average_rate or self._file.stream.guessed_rate
        self.info = MediaInfo(display.width, display.height, self._seconds(self._end), float(rate) if rate else None)
        # Windows overlap, and a short clip repeats frames.
        self._square = lru_cache(self._length)(lambda shown: sampling.fit(*display.show(shown.frame, shown.aspect)))
        self._frames: Iterator[_Timed] = iter(())
        self._recent: deque[_Timed] = deque(maxlen=self._length)
        self._upcoming: _Timed | None = None
        self._target = self._start

    def close(self) -> None:
        self._frames = iter(())  # it refers back to this object, whose frames would then wait for the collector
        self._file.close()

    def thumbnails(self, side: int) -> Iterator[tuple[float, np.ndarray]]:
        """Yield every frame's time in seconds, and its coded picture squeezed to a square, as uint8 BGR."""
        self._recent.clear()
        reformatter = VideoReformatter()
        for time, frame, _ in self._decode_from_before(self._start):
            yield self._seconds(time), reformatter.reformat(frame, side, side, "bgr24", threads=1).to_ndarray()

    def play(self, span: Span) -> Iterator[tuple[float, Image.Image]]:
        """Yield each picture of a part, with the seconds from the part's start at which it appears."""
        start, end = span_ticks(span, self._start, self._end, float(self._file.tick))
        slack = round(_ROUNDING_SECONDS / self._file.tick)
        self._move_to(start + slack)
        yield 0.0, self._square(self._recent[-1])
        while (upcoming := self._upcoming) and upcoming.time < end - slack:
            self._move_to(upcoming.time)
            yield float((upcoming.time - start) * self._file.tick), self._square(upcoming)

    def windows(self, count: int, span: Span) -> Iterator[list[Image.Image]]:
        """Yield the consecutive pictures around the one on screen at the centre of each of `count` equal spans."""
        for target in span_centres(*span_ticks(span, self._start, self._end, float(self._file.tick)), count):
            try:
                self._move_to(target)
            except BaseException:
                self._recent.clear()  # the place is lost
                raise
            self._check_damage(target)
            yield [self._square(self._recent[at]) for at in window_around(0, len(self._recent), self._length)]

    def _seconds(self, time: int) -> float:
        return float((time - self._start) * self._file.tick)

    def _move_to(self, target: int) -> None:
        """Leave in `_recent` the frames around the one on screen at `target`."""
        recent, length, middle = self._recent, self._length, self._length // 2
        if target < self._target:
            recent.clear()
        self._target = target
        lead = max(self._start, target - (length * self._file.frame_ticks if middle else 0))
        jump = not recent or self._is_far(lead)
        while True:
            if jump:
                self._frames = self._decode_from_before(lead)
                self._upcoming = next(self._frames)
                if recent and self._upcoming.time <= recent[-1].time:
                    self._may_seek = False  # it gained nothing, and would decode the same frames for each target
                recent.clear()
            while (upcoming := self._upcoming) and (
                len(recent) < length or (recent[middle + 1] if middle + 1 < length else upcoming).time <= target
            ):
                recent.append(upcoming)
                self._upcoming = next(self._frames, None)
            if not jump or lead in (self._start, target) or (len(recent) == length and recent[middle].time <= target):
                return
            lead = max(self._start, target - 4 * (target - lead))  # frames are sparse here, so it landed too late

    def _is_far(self, time: int) -> bool:
        upcoming = self._upcoming
        return self._may_seek and upcoming is not None and self._file.is_far(upcoming.time, time - self._delay)

    def _check_damage(self, target: int) -> None:
        """A player holds the last good picture through damage. After a while, that is not the picture of `target`."""
        if self._upcoming is None:
            self._file.require(self._start, self._recent[-1].time, self._last)
        shown = max((timed.time for timed in self._recent if timed.time <= target), default=target)
        if any(shown < time <= target for time in self._lost):
            good, wanted = self._seconds(shown), self._seconds(target)
            if wanted - good > _MAX_FROZEN_SECONDS:
                raise UnusableMedia(f"cut short or damaged: nothing can be read from {good:.1f} s to {wanted:.1f} s")

    def _decode_from_before(self, target: int) -> Iterator[_Timed]:
        """Decode from a keyframe that is shown at or before `target`. Seeks can land late, so back off."""
        margin = 0
        while self._may_seek and target - margin >= self._start:
            with suppress(av.FFmpegError):
                packets = self._file.packets_from(target - self._delay - margin)
                # Frames shown ahead of the keyframe depend on ones that were skipped.
                frames = dropwhile(lambda t: not t.frame.key_frame and t.time <= target, self._decode(packets, target))
                landed = next(frames, None)
                if landed and landed.time <= target:
                    return chain([landed], frames)
            margin = 4 * margin or SEEK_TO_SKIP_FRAMES * self._file.frame_ticks
        self._file.rewind()
        return self._decode(self._file.packets())

    def _decode(
        self, packets: Iterator[av.Packet], keyframe_by: int | None = None, with_alpha: bool = True
    ) -> Iterator[_Timed]:
        """Decode from the next keyframe on, past damaged packets; yield nothing if it comes after `keyframe_by`."""
        for first in packets:
            if keyframe_by is not None and (first.dts or 0) > keyframe_by:
                return
            if first.is_keyframe:
                break
        else:
            return
        if self._first_packet_time is None:
            self._first_packet_time = self._file.stamp(first) or 0
        decoder, clock, aspect = self._decoder(with_alpha), 0, None
        for packet in chain([first], packets, [None]):  # None drains the decoder
            try:
                frames = decoder.decode(packet)
            except (av.InvalidDataError, av.error.PermissionError):  # older decoders return -1, which is EPERM
                stamp = None if packet is None else self._file.stamp(packet)
                self._lost.add(clock if stamp is None else stamp)
                continue
            for frame in frames:
                stamp = self._file.stamp(frame)
                time = clock if stamp is None else stamp
                clock = time + (frame.duration or self._file.frame_ticks)
                if frame.key_frame:
                    aspect = float(decoder.sample_aspect_ratio or 0) or None
                yield _Timed(time, frame, aspect)

    def _decoder(self, with_alpha: bool) -> av.VideoCodecContext:
        """A decoder that holds no frames."""
        stream = self._file.stream
        decoder = own = stream.codec_context
        has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
        if with_alpha and has_alpha and own.name in _ALPHA_DECODERS:
            decoder = cast(av.VideoCodecContext, av.CodecContext.create(_ALPHA_DECODERS[own.name], "r"))
            for tag in ("colorspace", "color_range", "color_trc", "color_primaries"):
                setattr(decoder, tag, getattr(own, tag))
        if decoder.is_open:
            decoder.flush_buffers()
        else:
            decoder.options = dict(DECODER_OPTIONS)
            decoder.thread_count = 1  # callers work on several files at once
        return decoder


class _Display:
    """Shows frames as a player does. Those that need their colours mapped are first shrunk towards `detail` pixels."""

    def __init__(self, stream: av.VideoStream, first: av.VideoFrame, first_aspect: float | None, detail: int) -> None:
        self._transposes, self._detail = _transposes(first), detail
        profile = first.side_data.get("ICC_PROFILE")
        self._profile = None if profile is None else bytes(profile)
        self._declared_aspect, self._first_aspect = float(stream.sample_aspect_ratio or 1), first_aspect
        self._reformatter = VideoReformatter()
        size = round(first.width * self._declared_aspect), first.height
        self.width, self.height = size[::-1] if Image.Transpose.TRANSPOSE in self._transposes else size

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
