"""A video file's packets, through PyAV: which stream, where it ends, and how to reach a time in it.

Times are in ticks of the video stream's time base.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import chain, islice, pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition

from reelcap.datasets.media.frames import MAX_PIXELS, UnusableMedia, check_pixels
from reelcap.datasets.media.isolation import keep_alive

# Only containers that hold their own data. Playlists (HLS, DASH, concat, SDP) name other files and hosts.
_CONTAINERS = "mov,matroska,avi,flv,mpegts,mpeg,asf,ogg,mxf,nut,dv,rm,ivf,yuv4mpegpipe,h264,hevc,m4v,mpegvideo"
_OPEN_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": _CONTAINERS}
_OPEN_OPTIONS["merge_pmt_versions"] = "1"  # an MPEG-TS stream goes on under another id
DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS)}

_INDEXED = ("mov", "matroska", "avi", "flv")  # these list their keyframes; others are scanned for them
_JOINABLE = ("mpegts", "mpeg")  # recordings may follow one another, each with its own clock
_DECODE_TIMES_ONLY = ("avi", "asf")  # FFmpeg guesses their presentation times, wrongly for B-frames

SEEK_TO_SKIP_FRAMES = 8  # fewer are cheaper to decode
_BLIND_SEEK_TO_SKIP_FRAMES = 250  # without an index: a usual distance between keyframes
_MAX_MISSING_SHARE = 0.05
_MAX_PAUSE_SECONDS = 10  # FFmpeg too takes a longer one for a jump of the clock
_MAX_REORDERED_FRAMES = 16
_PACKETS_TO_FIND_MOTION = 100
_GAP_SHARE_TO_SEARCH, _PACKETS_OF_RECORDING = 0.1, 16
_REMEMBER_SCAN_BYTES = 1 << 22
# How each codec's frames begin in MPEG-TS. FFmpeg reports one codec for a stream, even where it changes at a join.
_FRAME_START = re.compile(
    rb"\0\0(?:(?P<H264>\0\x01\x09.\0\0)|(?P<HEVC>\0\x01\x46\x01)|(?P<MPEG2>\x01\xb3|\x01\0[^\x01]))", re.DOTALL
)


@dataclass
class _Recording:
    """A stretch of a file with one steady clock."""

    shift: int = 0  # added to its times, so that it follows the one before
    last: int | None = None  # when its last frame appears, if another follows

    def retimed(self, packet: av.Packet) -> av.Packet:
        if self.shift and packet.dts is not None:
            packet.dts += self.shift
        if packet.pts is not None:
            packet.pts = packet.pts + self.shift if self.last is None else min(packet.pts + self.shift, self.last)
        return packet


class _Keyframe(NamedTuple):
    time: int
    number: int  # among the video's packets
    position: int | None  # in bytes
    recording: _Recording


@dataclass
class _Scan:
    """What a pass over the packets found, without decoding."""

    last: tuple[int, int] | None = None  # when the last frame appears, and when it ends
    others_end: int = 0  # of the sound and any other stream
    keyframes: list[_Keyframe] = field(default_factory=list)
    recordings: dict[int, _Recording] = field(default_factory=dict)  # by the number of their first packet

    def join(self, number: int, first: int, latest_possible: tuple[int, int]) -> _Recording:
        """End the current recording, and begin one whose own clock shows `first` at packet `number`."""
        # FFmpeg guesses missing times from later packets, so the last ones may be on the next recording's clock.
        self.last = min(self.last or latest_possible, latest_possible)
        next(reversed(self.recordings.values())).last = self.last[0]
        while self.keyframes and self.keyframes[-1].time > self.last[0]:
            self.keyframes.pop()
        return self.recordings.setdefault(number, _Recording(self.last[1] - first))


def open_container(path: Path, first_byte: int = 0) -> InputContainer:
    address, options = f"file:{path.absolute()}", _OPEN_OPTIONS | {"skip_initial_bytes": str(first_byte)}
    return av.open(address, container_options=options, options=DECODER_OPTIONS, metadata_errors="replace")


def _demux(container: InputContainer, *streams: av.VideoStream) -> Iterator[av.Packet]:
    """The packets of these streams, or of all."""
    is_joinable, reached = container.format.name in _JOINABLE, dict[int, int]()
    # After the last packet, PyAV trips over a stream that began in mid-file.
    with suppress(IndexError) if is_joinable else nullcontext():
        for packet in container.demux(*streams):
            keep_alive()
            if is_joinable and packet.pos is not None:
                if packet.pos < reached.get(packet.stream_index, 0):
                    continue  # the last one under a stream's old id comes out at the end of the file
                reached[packet.stream_index] = packet.pos
            yield packet


class Demuxer:
    """The video stream that a player would pick. Raises UnusableMedia if there is none that can be decoded."""

    stream: av.VideoStream

    def __init__(self, path: Path) -> None:
        self.path, self.container = path, open_container(path)
        try:
            self._choose_stream()
        except BaseException:
            self.close()
            raise
        self.kind = self.container.format.name.partition(",")[0]
        self.tick = self.stream.time_base or Fraction(1, av.time_base)
        self.frame_ticks = max(1, round(1 / ((self.stream.guessed_rate or 25) * self.tick)))
        self.has_decode_times_only = self.kind in _DECODE_TIMES_ONLY
        self._number, self._recording = 0, _Recording()

    def close(self) -> None:
        self.container.close()

    def rewind(self) -> None:
        index = self.stream.index
        self.close()
        self.container = open_container(self.path)
        self.stream = next(stream for stream in self.container.streams.video if stream.index == index)
        self._number, self._recording = 0, _Recording()

    def stamp(self, item: av.Packet | av.VideoFrame) -> int | None:
        return item.dts if self.has_decode_times_only else item.pts

    def packets(self) -> Iterator[av.Packet]:
        """Read on, with the times of joined recordings following one another."""
        recordings = self._scan.recordings if self.kind in _JOINABLE else {}
        for packet in _demux(self.container, self.stream):
            if packet.size:
                self._recording = recordings.get(self._number, self._recording)
                self._number += 1
                yield self._recording.retimed(packet)

    def packets_from(self, time: int) -> Iterator[av.Packet]:
        """Read from the last keyframe at or before `time`. A container's own index may land later."""
        if self.kind in _INDEXED:
            self.container.seek(time, stream=self.stream)
            return self.packets()
        keyframe = self._keyframe_by(time) or _Keyframe(0, 0, None, _Recording())
        if self.kind == "mpegts" and keyframe.position is not None:  # others guess times anew after a seek
            self.container.seek(keyframe.position, unsupported_byte_offset=True)
            landed = next((packet for packet in _demux(self.container, self.stream) if packet.is_keyframe), None)
            if landed is not None and keyframe.recording.retimed(landed).pts == keyframe.time:
                self._number, self._recording = keyframe.number + 1, keyframe.recording
                return chain([landed], self.packets())
            self.rewind()
        elif keyframe.number < self._number:
            self.rewind()
        return islice(self.packets(), keyframe.number - self._number, None)

    def is_far(self, now: int, target: int) -> bool:
        """Whether a keyframe on the way to `target` saves enough decoding."""
        if self.kind not in _INDEXED:
            keyframe = self._keyframe_by(target)
            return keyframe is not None and keyframe.number - self._number > SEEK_TO_SKIP_FRAMES
        index = self.stream.index_entries
        if (entry := index.search_timestamp(target)) >= 0:
            return index[entry].timestamp - now > SEEK_TO_SKIP_FRAMES * self.frame_ticks
        return target - now > _BLIND_SEEK_TO_SKIP_FRAMES * self.frame_ticks

    def find_end(self, start: int) -> tuple[int, int]:
        """Return when the last frame appears and when it ends, from the last packets: headers can be wrong.

        Raises UnusableMedia if that is well before the declared end.
        """
        tail, declared = _Scan(), int((self.container.duration or 0) / (av.time_base * self.tick))
        if self.kind in _INDEXED and self.container.duration:
            with suppress(av.FFmpegError):
                self.container.seek(start + declared, stream=self.stream)
                tail = self.scan_on()
        tail = tail if tail.last else self._scan
        if tail.last is None:
            raise UnusableMedia("cannot decode: no frames")
        end = tail.last[1]
        if self.kind == "mov" and self.stream.duration:
            self.require(start, end, (self.stream.start_time or 0) + self.stream.duration)
        elif self.kind == "avi" and self.stream.frames < 2**30:  # a writer that cannot seek leaves 2**30
            self.require(0, end, self.stream.frames)  # FFmpeg shrinks a cut AVI's duration, but not this
        elif self.kind in ("matroska", "flv") and declared:  # it spans the sound as well
            self.require(start, max(end, tail.others_end), declared)
        return tail.last

    def require(self, start: int, reached: int, expected: int) -> None:
        """Raise UnusableMedia if too much is missing between `reached` and `expected`."""
        if expected - reached > max(_MAX_MISSING_SHARE * (expected - start), 2 * self.frame_ticks):
            found, declared = (float((time - start) * self.tick) for time in (reached, expected))
            raise UnusableMedia(f"cut short or damaged: only {found:.1f} s of {declared:.1f} s can be read")

    def scan_on(self) -> _Scan:
        """Read every stream to the end of the file. Raises UnusableMedia for a join that cannot be played."""
        scan, video, recording = _Scan(), self.stream.index, _Recording()
        scan.recordings[0] = recording
        ticks = {stream.index: float((stream.time_base or 0) / self.tick) for stream in self.container.streams}
        sounds = {stream.index for stream in self.container.streams.audio[:1]}
        number = clock = delay = 0
        previous_dts, sound_ahead, positions = None, 0.0, [0]
        codecs = Counter[str | None]()
        for packet in _demux(self.container):
            if packet.is_discard or (not packet.size and packet.pts is None):
                continue
            if (index := packet.stream_index) != video:
                scale, duration = ticks.get(index, 0), packet.duration or 0
                scan.others_end = max(scan.others_end, int(((packet.pts or 0) + duration) * scale))
                sound_ahead += duration * scale if index in sounds else 0
                continue
            stamp, duration = self.stamp(packet), packet.duration or self.frame_ticks
            if self.kind in _JOINABLE and packet.size and (dts := packet.dts) is not None:
                first = dts if stamp is None else stamp
                if previous_dts is None:
                    delay = first - dts
                elif self._is_steady(packet, dts - previous_dts, sound_ahead):
                    sound_ahead -= dts - previous_dts
                else:
                    last = previous_dts + recording.shift + delay
                    recording, delay = scan.join(number, first, (last, last + duration)), first - dts
                    sound_ahead = 0
                previous_dts = dts
            time = clock if stamp is None else stamp + recording.shift
            clock = time + duration
            if packet.is_keyframe and stamp is not None and (not scan.keyframes or scan.keyframes[-1].time < time):
                scan.keyframes.append(_Keyframe(time, number, packet.pos, recording))
            scan.last = max(scan.last or (time, clock), (time, clock))
            number += bool(packet.size)
            if self.kind == "mpegts" and packet.pos is not None:
                positions.append(packet.pos)
            if self.kind == "mpegts" and packet.size and (start := _FRAME_START.match(memoryview(packet))):
                codecs[start.lastgroup] += 1
        if len(names := [str(name) for name, frames in codecs.items() if frames > 1]) > 1:  # one may be damage
            raise UnusableMedia(f"it changes codec from {names[0]} to {names[1]}; encode its recordings in one codec")
        if self.kind == "mpegts":
            self._refuse_other_recording([*positions, self.path.stat().st_size])
        return scan

    def _refuse_other_recording(self, positions: list[int]) -> None:
        """Raise UnusableMedia if another video fills the longest stretch between these bytes, which end at the size."""
        start, end = max(pairwise(positions), key=lambda gap: gap[1] - gap[0])
        if end - start < _GAP_SHARE_TO_SEARCH * positions[-1]:
            return
        with suppress(av.FFmpegError), open_container(self.path, start) as rest:
            others = [stream for stream in rest.streams.video if stream.id != self.stream.id]
            within = takewhile(lambda packet: (packet.pos or 0) < end, _demux(rest, *others) if others else ())
            if next(islice(within, _PACKETS_OF_RECORDING, None), None) is not None:
                raise UnusableMedia("it joins recordings of different programmes; join them with `ffmpeg -f concat`")

    def _is_steady(self, packet: av.Packet, step: int, sound_ahead: float) -> bool:
        """Some muxers misorder frames a little, and a picture may stand still while the sound plays on."""
        duration = packet.duration or self.frame_ticks
        if step < 0:
            return -step <= (2 if packet.is_keyframe else _MAX_REORDERED_FRAMES) * duration
        return step <= duration or (step - duration - max(0, sound_ahead)) * self.tick <= _MAX_PAUSE_SECONDS

    @cached_property
    def _scan(self) -> _Scan:
        status = self.path.stat()
        scan = _scan_file if status.st_size >= _REMEMBER_SCAN_BYTES else _scan_file.__wrapped__
        return scan(self.path.absolute(), status.st_size, status.st_ctime_ns)

    def _keyframe_by(self, time: int) -> _Keyframe | None:
        after = bisect_right(self._scan.keyframes, time, key=lambda keyframe: keyframe.time)
        return self._scan.keyframes[after - 1] if after else None

    def _choose_stream(self) -> None:
        """The default stream, or else the largest. Cover art is not always marked, so one that moves comes first."""
        pictures = Disposition.attached_pic | Disposition.timed_thumbnails
        streams = [stream for stream in self.container.streams.video if not stream.disposition & pictures]
        if not streams:
            raise UnusableMedia("no video stream")
        if not (streams := [stream for stream in streams if stream.codec_context is not None]):
            raise UnusableMedia("cannot decode: unknown codec")
        self.stream = streams[0]
        if len(streams) > 1:
            packets = islice(_demux(self.container, *streams), _PACKETS_TO_FIND_MOTION)
            counts = Counter(packet.stream_index for packet in packets if packet.size)
            self.stream = max(
                streams, key=lambda s: (counts[s.index] > 1, Disposition.default in s.disposition, s.width * s.height)
            )
            self.rewind()
        check_pixels(self.stream.width, self.stream.height)


@lru_cache(64)
def _scan_file(path: Path, _size: int, _changed: int) -> _Scan:
    """The parts of one long file share a scan."""
    with closing(Demuxer(path)) as demuxer:
        return demuxer.scan_on()
