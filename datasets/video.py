"""Sample a video by its timestamps, through PyAV. Times are in ticks of the video stream's time base."""

import struct
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from fractions import Fraction
from functools import lru_cache
from itertools import chain, dropwhile
from pathlib import Path
from typing import NamedTuple

import av
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from PIL import Image

from reelcap.datasets.pictures import (
    MAX_PIXELS,
    Fit,
    Span,
    UnusableMedia,
    check_pixels,
    span_centres,
    span_ticks,
    window_around,
)

# Only containers that hold their own data. Playlists (HLS, DASH, concat, SDP) name other files and hosts.
_CONTAINERS = "mov,matroska,avi,flv,mpegts,mpeg,asf,ogg,mxf,nut,dv,rm,ivf,yuv4mpegpipe,h264,hevc,m4v,mpegvideo"
_OPEN_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": _CONTAINERS}
_DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS)}

_INDEXED = ("mov", "matroska", "avi", "flv")  # these list their keyframes
_SEEKABLE = (*_INDEXED, "mpegts")  # these give a frame the same time after a seek
_DECODE_TIMES_ONLY = ("avi", "asf")  # FFmpeg guesses their presentation times, wrongly for B-frames

_SEEK_TO_SKIP_FRAMES = 8  # fewer are cheaper to decode
_BLIND_SEEK_TO_SKIP_FRAMES = 250  # without an index: a usual distance between keyframes
_MAX_MISSING_SHARE = 0.05


class _Timed(NamedTuple):
    time: int
    frame: av.VideoFrame


class _Viewer:
    """Shows a video's frames as a player would, going by its first."""

    def __init__(self, video: "_Video") -> None:
        first = next(video.decode(), None)
        if first is None:
            raise UnusableMedia("cannot decode: no frames")
        self.start, self.turns = first.time, _turns(first.frame)
        aspect = float(video.stream.sample_aspect_ratio or 1)
        self.aspect = 1 / aspect if Image.Transpose.TRANSPOSE in self.turns else aspect
        self.reformatter = VideoReformatter()

    def upright(self, frame: av.VideoFrame) -> Image.Image:
        has_alpha = frame.format.has_palette or any(part.is_alpha for part in frame.format.components)
        pixels = self.reformatter.reformat(frame, format="rgba" if has_alpha else "rgb24", threads=1).to_ndarray()
        picture = Image.fromarray(pixels)
        for turn in self.turns:
            picture = picture.transpose(turn)
        return picture


def sample_video(path: Path, count: int, span: Span) -> Iterator[tuple[Image.Image, float]]:
    """Yield the upright pictures shown at the centres of `count` equal spans, each with its pixel aspect ratio."""
    with closing(_Video(path)) as video:
        viewer = _Viewer(video)
        for frame in video.sample(viewer.start, count, span):
            yield viewer.upright(frame), viewer.aspect


def video_windows(path: Path, count: int, length: int, fit: Fit, span: Span) -> list[list[Image.Image]]:
    """Return `length` consecutive pictures around each one that `sample_video` yields."""
    with closing(_Video(path)) as video:
        viewer = _Viewer(video)
        square = lru_cache(length)(lambda frame: fit(viewer.upright(frame), viewer.aspect))  # windows overlap
        return [list(map(square, window)) for window in video.windows(viewer.start, count, length, span)]


def video_seconds(path: Path) -> float:
    with closing(_Video(path)) as video:
        start = _Viewer(video).start
        return float((video.find_end(start)[1] - start) * video.tick)


def _turns(frame: av.VideoFrame) -> list[Image.Transpose]:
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
    return [turn for turn, is_needed in needed.items() if is_needed]


class _Video:
    """An open video. A seek is trusted only once it is seen to work; otherwise decoding starts from the top."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._open()
        self.kind = self.container.format.name.partition(",")[0]
        self.may_seek = self.kind in _SEEKABLE
        self.tick = self.stream.time_base or Fraction(1, av.time_base)
        self.frame_ticks = max(1, round(1 / ((self.stream.guessed_rate or 25) * self.tick)))
        self.first_packet_time: int | None = None

    def close(self) -> None:
        self.container.close()

    def decode(self, keyframe_by: int | None = None) -> Iterator[_Timed]:
        """Decode from the next keyframe on; yield nothing if it comes after `keyframe_by`."""
        clock = 0
        for packet in self._packets(keyframe_by):
            for frame in self.stream.decode(packet):
                stamp = self._stamp(frame)
                time = clock if stamp is None else stamp
                clock = time + (frame.duration or self.frame_ticks)
                yield _Timed(time, frame)

    def sample(self, start: int, count: int, span: Span) -> Iterator[av.VideoFrame]:
        """Yield the frame on screen at the centre of each span, given the time of the first frame."""
        last, end = self.find_end(start)
        frames: Iterator[_Timed] = iter(())
        shown = upcoming = None
        for target in span_centres(*span_ticks(span, start, end, float(self.tick)), count):
            if shown is None or (upcoming and self._is_far(upcoming.time, target)):
                frames = self._decode_from_before(target, start)
                landed = next(frames)
                if shown and landed.time <= shown.time:
                    self.may_seek = False  # it gained nothing, and would decode the same frames for each target
                shown, upcoming = landed, next(frames, None)
            while upcoming and upcoming.time <= target:
                shown, upcoming = upcoming, next(frames, None)
            if upcoming is None:
                self._require(start, shown.time, last)
            yield shown.frame

    def windows(self, start: int, count: int, length: int, span: Span) -> Iterator[list[av.VideoFrame]]:
        """Yield `length` consecutive frames around each one that `sample` yields."""
        last, end = self.find_end(start)
        frames: Iterator[_Timed] = iter(())
        recent: deque[_Timed] = deque(maxlen=length)
        upcoming, middle = None, length // 2
        for target in span_centres(*span_ticks(span, start, end, float(self.tick)), count):
            lead = max(start, target - length * self.frame_ticks)
            jump = not recent or (upcoming is not None and self._is_far(upcoming.time, lead))
            while True:
                if jump:
                    frames = self._decode_from_before(lead, start)
                    upcoming = next(frames)
                    if recent and upcoming.time <= recent[-1].time:
                        self.may_seek = False  # it gained nothing
                    recent.clear()
                while upcoming and (len(recent) < length or recent[middle + 1].time <= target):
                    recent.append(upcoming)
                    upcoming = next(frames, None)
                if not jump or lead == start or (len(recent) == length and recent[middle].time <= target):
                    break
                lead = max(start, target - 4 * (target - lead))  # frames are sparse here, so it landed too late
            if upcoming is None:
                self._require(start, recent[-1].time, last)
            yield [recent[at].frame for at in window_around(0, len(recent), length)]

    def _open(self) -> None:
        address = f"file:{self.path.absolute()}"
        self.container = av.open(
            address, container_options=_OPEN_OPTIONS, options=_DECODER_OPTIONS, metadata_errors="replace"
        )
        try:
            if self.container.metadata.get("major_brand") in ("heic", "heix", "mif1"):  # its streams are tiles
                raise UnusableMedia("HEIC images are not supported; convert it to JPEG")
            streams = [s for s in self.container.streams.video if not s.disposition & Disposition.attached_pic]
            if not streams:
                raise UnusableMedia("no video stream")
            self.stream = streams[0]
            if self.stream.codec_context is None:
                raise UnusableMedia("cannot decode: unknown codec")
            check_pixels(self.stream.width, self.stream.height)
        except UnusableMedia:
            self.close()
            raise
        self.stream.codec_context.options = dict(_DECODER_OPTIONS)
        self.stream.codec_context.thread_count = 1  # callers work on several files at once

    def _rewind(self) -> None:
        self.close()
        self._open()

    def _stamp(self, item: av.Packet | av.VideoFrame) -> int | None:
        return item.dts if self.kind in _DECODE_TIMES_ONLY else item.pts

    def _packets(self, keyframe_by: int | None) -> Iterator[av.Packet | None]:
        """Yield the packets from the next keyframe on, then None, which drains the decoder."""
        started = False
        for packet in self.container.demux(self.stream):
            if not started and keyframe_by is not None and (packet.dts or 0) > keyframe_by:
                return
            started = started or packet.is_keyframe
            if started and packet.size:
                if self.first_packet_time is None:
                    self.first_packet_time = self._stamp(packet) or 0
                yield packet
        yield None

    def _is_far(self, now: int, target: int) -> bool:
        if not self.may_seek:
            return False
        index = self.stream.index_entries
        if self.kind in _INDEXED and (entry := index.search_timestamp(target)) >= 0:
            return index[entry].timestamp - now > _SEEK_TO_SKIP_FRAMES * self.frame_ticks
        return target - now > _BLIND_SEEK_TO_SKIP_FRAMES * self.frame_ticks

    def _decode_from_before(self, target: int, start: int) -> Iterator[_Timed]:
        """Decode from a keyframe that is shown at or before `target`. Seeks can land late, so back off."""
        margin = 0
        while self.may_seek and target - margin >= start:
            with suppress(av.FFmpegError):
                self.container.seek(target - margin, stream=self.stream)
                # Frames shown ahead of the keyframe depend on ones that were skipped.
                frames = dropwhile(lambda t: not t.frame.key_frame and t.time <= target, self.decode(target))
                landed = next(frames, None)
                if landed and landed.time <= target:
                    return chain([landed], frames)
            margin = 4 * margin or _SEEK_TO_SKIP_FRAMES * self.frame_ticks
        self._rewind()
        return self.decode()

    def find_end(self, start: int) -> tuple[int, int]:
        """Return when the last frame appears and when it ends, from the last packets: headers can be wrong."""
        tail = None
        if self.may_seek and self.container.duration:
            with suppress(av.FFmpegError):
                length = int(self.container.duration / (av.time_base * self.tick))
                # A transport stream lands on any packet, so leave room for reordered frames.
                room = 0 if self.kind in _INDEXED else _BLIND_SEEK_TO_SKIP_FRAMES * self.frame_ticks
                self.container.seek(start + max(0, length - room), stream=self.stream)
                tail = self._scan_packets()
        if tail is None:
            self._rewind()
            tail = self._scan_packets()
        if tail is None:
            raise UnusableMedia("cannot decode: no frames")
        last, end, end_of_any_stream = tail

        if self.kind == "mov" and self.stream.duration:
            self._require(start, end, (self.stream.start_time or 0) + self.stream.duration)
        elif self.kind == "avi" and self.stream.frames < 2**30:  # a writer that cannot seek leaves 2**30
            self._require(0, end, self.stream.frames)  # FFmpeg shrinks a cut AVI's duration, but not this
        elif self.kind in ("matroska", "flv") and self.container.duration:  # it spans the sound as well
            self._require(start, end_of_any_stream, int(self.container.duration / (av.time_base * self.tick)))

        # A frame's decode time is that of the packet which pushed it out of the decoder.
        delay = start - (self.first_packet_time or 0) if self.kind in _DECODE_TIMES_ONLY else 0
        return last + delay, end + delay

    def _scan_packets(self) -> tuple[int, int, int] | None:
        """Read on without decoding. Return the last frame's time and end, and the end of the longest stream."""
        latest: tuple[int, int] | None = None
        clock = others_end = 0
        for packet in self.container.demux():
            if packet.is_discard or (not packet.size and packet.pts is None):
                continue
            if packet.stream_index == self.stream.index:
                stamp = self._stamp(packet)
                time = clock if stamp is None else stamp
                clock = time + (packet.duration or self.frame_ticks)
                latest = max(latest or (time, clock), (time, clock))
            elif packet.pts is not None:
                others_end = max(others_end, int((packet.pts + (packet.duration or 0)) * packet.time_base / self.tick))
        return latest and (*latest, max(latest[1], others_end))

    def _require(self, start: int, reached: int, expected: int) -> None:
        if expected - reached > max(_MAX_MISSING_SHARE * (expected - start), 2 * self.frame_ticks):
            found, declared = (float((time - start) * self.tick) for time in (reached, expected))
            raise UnusableMedia(f"cut short or damaged: only {found:.1f} s of {declared:.1f} s can be read")
