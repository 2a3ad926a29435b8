import http.server
import os
import threading
from bisect import bisect_right
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from PIL import GifImagePlugin, Image
from torchvision.transforms._presets import VideoClassification

from reelcap.datasets.media import loading as media
from reelcap.datasets.media.clip_writer import write_clip
from reelcap.datasets.media.loading import MediaError, load_frames, load_windows, media_seconds

SIDE = 64
B_FRAMES = {"x264-params": "keyint=24:bframes=3:b-adapt=0:scenecut=0"}
OPEN_GOP = {"x264-params": "keyint=24:bframes=3:b-adapt=0:scenecut=0:open-gop=1"}
HEVC = {"preset": "ultrafast", "x265-params": "keyint=24:log-level=none:pools=none"}
FAST_VP8 = {"g": "24", "deadline": "realtime", "cpu-used": "8"}


@cache
def numbered(number):
    """A picture whose 4 × 4 tiles spell `number` in binary, which survives lossy coding."""
    bits = ((number >> np.arange(16)) & 1).reshape(4, 4)
    picture = np.kron(bits[..., None] * 200 + 25, np.ones((SIDE // 4, SIDE // 4, 3))).astype(np.uint8)
    picture.flags.writeable = False  # tests share it
    return picture


def numbers(frames):
    step = frames.shape[1] // 4
    tiles = frames[:, step // 2 :: step, step // 2 :: step, 0] > 128
    return (tiles.reshape(-1, 16) @ (1 << np.arange(16))).tolist()


def write_video(path, pictures, codec="libx264", options=B_FRAMES, *, times=None, muxer=None, prepare=None, sound=0):
    """Write at 25 frames a second; `times` are in frames, `sound` is seconds of silence."""
    pictures = [numbered(n) for n in range(pictures)] if isinstance(pictures, int) else pictures
    with av.open(f"file:{path}", "w", container_options=muxer or {}) as container:
        stream = container.add_stream(codec, rate=25, options=options)
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = {"mjpeg": "yuvj420p", "qtrle": "argb"}.get(codec, "yuv420p")
        stream.codec_context.thread_count = 1
        if prepare:
            prepare(stream)
        if sound:
            add_silence(container, sound)
        reformatter = VideoReformatter()  # a new one for each frame costs more than the encoding
        for picture, time in zip(pictures, times or range(len(pictures)), strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24" if picture.shape[2] == 3 else "rgba")
            frame = reformatter.reformat(frame, format=stream.pix_fmt, threads=1)
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def add_silence(container, seconds):
    stream = container.add_stream("aac", rate=8000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * seconds), np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    container.mux(stream.encode(frame) + stream.encode())


def decode_everything(path, count, times=None):
    """The slow reference: decode every frame, then pick by the times that the frames were written with."""
    return pick(decode_all(path), count, times)


def decode_all(path):
    with av.open(path) as container:
        return list(container.decode(video=0))


def pick(frames, count, times=None):
    times = times or range(len(frames))
    centres = [times[0] + Fraction(2 * span + 1, 2 * count) * (times[-1] + 1 - times[0]) for span in range(count)]
    return np.stack([frames[bisect_right(times, centre) - 1].to_ndarray(format="rgb24") for centre in centres])


def reason(path):
    with pytest.raises(MediaError) as caught:
        load_frames(path, count=8, size=SIDE)
    assert str(caught.value) == f"{path}: {caught.value.reason}"
    return caught.value.reason


def test_frames_come_from_the_centres_of_equal_spans(tmp_path):
    frames = load_frames(write_video(tmp_path / "a.mp4", 40), count=4, size=32)
    assert (frames.shape, frames.dtype) == ((4, 32, 32, 3), np.uint8)
    assert numbers(frames) == [5, 15, 25, 35]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
@pytest.mark.parametrize(("length", "expected"), [(1, [0] * 6), (2, [0, 0, 0, 1, 1, 1]), (3, [0, 0, 1, 1, 2, 2])])
def test_a_short_clip_repeats_its_frames(tmp_path, name, length, expected):
    assert numbers(load_frames(write_video(tmp_path / name, length), count=6, size=SIDE)) == expected


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", B_FRAMES),
        ("open.mp4", "libx264", OPEN_GOP),
        ("one-keyframe.mp4", "libx264", {"x264-params": "keyint=9999:scenecut=0"}),
        ("refresh.mp4", "libx264", {"x264-params": "keyint=24:intra-refresh=1:scenecut=0"}),
        ("a.mov", "libx265", HEVC),
        ("a.mkv", "libx264", OPEN_GOP),
        ("a.webm", "libvpx", FAST_VP8),
        ("h264.avi", "libx264", B_FRAMES),
        ("open.avi", "libx264", OPEN_GOP),
        ("mpeg4.avi", "mpeg4", {"g": "24", "bf": "2"}),
        ("mjpeg.avi", "mjpeg", {}),
        ("a.flv", "libx264", B_FRAMES),
        ("a.ts", "libx264", OPEN_GOP),
        ("hevc.ts", "libx265", HEVC),
        ("mpeg2.ts", "mpeg2video", {"g": "15", "bf": "2"}),
        ("a.mpg", "mpeg2video", {"g": "15", "bf": "2"}),
        ("a.wmv", "wmv2", {}),
        ("a.h264", "libx264", B_FRAMES),
    ],
)
@pytest.mark.slow
def test_seeking_gives_the_same_pixels_as_decoding_everything(tmp_path, name, codec, options):
    path = write_video(tmp_path / name, 701, codec, options)
    everything = decode_all(path)
    for count in (1, 2, 7, 16, 97):
        frames, expected = load_frames(path, count=count, size=SIDE), pick(everything, count)
        assert numbers(frames) == numbers(expected)
        assert np.array_equal(frames, expected)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_frames_far_from_the_samples_are_never_decoded(tmp_path, name):
    path = write_video(tmp_path / name, 400)
    with av.open(path) as container:
        payloads = [bytes(packet) for packet in container.demux(video=0)]
    data = path.read_bytes()
    for payload in {*payloads[180:220]} - {*payloads[:180], *payloads[220:]}:
        data = data.replace(payload, b"\xff" * len(payload))
    path.write_bytes(data)
    with pytest.raises(av.FFmpegError):
        decode_everything(path, 2)
    assert numbers(load_frames(path, count=2, size=SIDE)) == [100, 300]


@pytest.mark.parametrize(
    ("name", "codec", "options", "muxer"),
    [
        ("a.mp4", "libx264", {"g": "24", "bf": "0"}, {}),
        ("reordered.mp4", "libx264", B_FRAMES, {}),
        ("fragmented.mp4", "libx264", {"g": "24", "bf": "0"}, {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", "libx264", B_FRAMES, {}),
        ("a.webm", "libvpx", FAST_VP8, {}),
        ("live.webm", "libvpx", FAST_VP8, {"live": "1"}),
        ("a.ts", "libx264", B_FRAMES, {}),
    ],
)
@pytest.mark.parametrize("start", [0, 500])
def test_variable_rate_and_late_start(tmp_path, name, codec, options, muxer, start):
    times = [start + time for time in (*range(60), *range(60, 660, 20), *range(660, 721))]
    path = write_video(tmp_path / name, len(times), codec, options, times=times, muxer=muxer)
    if name == "live.webm":
        with av.open(path) as container:
            assert (container.streams.video[0].frames, container.duration) == (0, None)
    assert numbers(load_frames(path, count=8, size=SIDE)) == numbers(decode_everything(path, 8, times))


def test_frames_that_an_edit_list_hides_are_not_sampled(tmp_path):
    path = write_video(tmp_path / "a.mp4", 50, times=range(-10, 40))
    assert numbers(load_frames(path, count=4, size=SIDE)) == [15, 25, 35, 45]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv"])
def test_sound_that_outlasts_the_picture_is_ignored(tmp_path, name):
    path = write_video(tmp_path / name, 42, sound=6)
    assert numbers(load_frames(path, count=4, size=SIDE)) == [5, 15, 26, 36]


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [False, True])
def test_rotation_metadata_is_applied(tmp_path, degrees, mirror):
    upright = np.pad(numbered(0x1237), ((32, 32), (0, 0), (0, 0)))
    stored = np.ascontiguousarray(np.rot90(upright[:, ::-1] if mirror else upright, -degrees // 90))
    path = write_video(tmp_path / "a.mp4", [stored], prepare=lambda s: s.set_display_rotation(degrees, hflip=mirror))
    assert numbers(load_frames(path, count=1, size=SIDE)) == [0x1237]


@pytest.mark.parametrize("degrees", [0, 90])
def test_non_square_pixels_are_stretched(tmp_path, degrees):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(degrees)

    shown = np.pad(np.rot90(numbered(0x1237), -degrees // 90), ((0, 0), (32, 32), (0, 0)))
    path = write_video(tmp_path / "a.mp4", [np.ascontiguousarray(shown[:, ::2])], prepare=prepare)
    assert numbers(load_frames(path, count=1, size=SIDE)) == [0x1237]


@pytest.mark.parametrize("colour_range", ["tv", "pc"])
def test_colours_follow_the_tagged_matrix_and_range(tmp_path, colour_range):
    colour = (200, 40, 90)
    frame = av.VideoFrame.from_image(Image.new("RGB", (SIDE, SIDE), colour)).reformat(
        format="yuv420p", dst_colorspace="itu709", dst_color_range={"tv": "MPEG", "pc": "JPEG"}[colour_range]
    )
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, {"colorspace": "bt709", "color_range": colour_range})
        stream.width = stream.height = SIDE
        container.mux(stream.encode(frame) + stream.encode())
    assert np.allclose(load_frames(tmp_path / "a.mp4", count=1, size=8), colour, atol=4)


def test_transparent_video_is_shown_on_white(tmp_path):
    path = write_video(tmp_path / "a.mov", [np.zeros((SIDE, SIDE, 4), np.uint8)], "qtrle", {})
    assert (load_frames(path, count=2, size=8) == 255).all()


@pytest.mark.parametrize(
    ("name", "muxer"),
    [("a.mp4", {}), ("faststart.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {}), ("a.flv", {})],
)
def test_a_cut_file_is_refused_quietly(tmp_path, capfd, name, muxer):
    noise = list(np.random.default_rng(0).integers(0, 256, (100, SIDE, SIDE, 3), np.uint8))
    path = write_video(tmp_path / name, noise, muxer=muxer)
    data = path.read_bytes()
    for share in (0.001, 0.003, 0.01, 0.03, 0.2, 0.5, 0.85):
        path.write_bytes(data[: int(share * len(data))])
        assert reason(path).startswith(("cut short", "cannot decode", "no video stream"))
    assert name == "a.mp4" or reason(path).startswith("cut short")
    assert capfd.readouterr() == ("", "")


def test_a_download_that_was_never_filled_in_is_refused(tmp_path):
    path = write_video(tmp_path / "a.mp4", 200, "mpeg4", {}, muxer={"movflags": "faststart"})
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    assert reason(path).startswith(("cut short", "cannot decode"))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_damage_gives_frames_or_a_media_error(tmp_path, name):
    path = write_video(tmp_path / name, 60)
    original, random = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(0)
    refused = 0
    for _ in range(40):
        data = original.copy()
        data[random.integers(len(data), size=60)] = random.integers(256, size=60)
        path.write_bytes(data.tobytes())
        try:
            assert load_frames(path, count=4, size=8).shape == (4, 8, 8, 3)
        except MediaError:
            refused += 1
    assert refused


def test_sound_alone_has_no_video_stream(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        add_silence(container, 1)
    assert reason(tmp_path / "a.mp4") == "no video stream"


def test_a_huge_video_is_refused_from_its_header(tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W14000 H14000 F25:1 C420\nFRAME\n" + bytes(100))
    assert "150,000,000 pixels" in reason(tmp_path / "a.y4m")


@pytest.mark.parametrize("name", ["-a b.v1.mp4", "视频.mp4", "concat:a|b.mp4", "frame%03d.mp4", "a?b#c.mp4"])
def test_any_name_is_a_plain_file_name(tmp_path, monkeypatch, name):
    write_video(tmp_path / name, 2)
    monkeypatch.chdir(tmp_path)
    assert numbers(load_frames(Path(name), count=2, size=SIDE)) == [0, 1]


def test_addresses_and_playlists_open_nothing_else(tmp_path):
    connections = []

    class Server(http.server.HTTPServer):
        def verify_request(self, request, client_address):
            connections.append(client_address)
            return False

    write_video(tmp_path / "local.ts", 5)
    with Server(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        for name, text in {
            "remote.m3u8": playlist.format(f"http://{address}/a.ts"),
            "local.m3u8": playlist.format("local.ts"),
            "concat.mp4": "ffconcat version 1.0\nfile local.ts\n",
        }.items():
            (tmp_path / name).write_text(text)
            assert reason(tmp_path / name).startswith("cannot decode")
        assert reason(Path(f"http://{address}/a.mp4")) == "file not found"
        server.shutdown()
    assert not connections


def test_threads_give_the_same_frames(tmp_path):
    paths = [write_video(tmp_path / f"{length}.mp4", length) for length in (30, 90, 200)]
    with ThreadPoolExecutor(6) as pool:
        loaded = list(pool.map(lambda path: load_frames(path, count=7, size=SIDE), paths * 8))
    expected = [decode_everything(path, 7) for path in paths]
    assert np.array_equal(loaded, expected * 8)


@pytest.mark.skipif("REELCAP_DATA" not in os.environ, reason="REELCAP_DATA is not set")
@pytest.mark.slow
def test_msvd_clips_match_decoding_everything(tmp_path):
    paths = sorted(Path(os.environ["REELCAP_DATA"], "msvd/videos").glob("*.avi"))
    assert paths
    for path in paths:
        for frame, full in zip(load_frames(path, count=8, size=SIDE), decode_everything(path, 8), strict=True):
            Image.fromarray(full).save(tmp_path / "frame.bmp")
            assert np.array_equal(frame, load_frames(tmp_path / "frame.bmp", count=1, size=SIDE)[0])


def window_numbers(path, count):
    return [numbers(window) for window in load_windows(path, count=count, length=16, size=SIDE, resize=(SIDE,))]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv", "a.ts", "sparse.mp4", "sparse.mkv", "a.gif"])
def test_a_window_is_the_consecutive_frames_around_a_sampled_one(tmp_path, name):
    path, total = tmp_path / name, 60 if name == "a.gif" else 300
    if name == "a.gif":
        first, *rest = (Image.fromarray(numbered(number)) for number in range(total))
        first.save(path, save_all=True, append_images=rest)
    else:
        times = [number + 20 * max(0, number - 200) for number in range(total)] if "sparse" in name else None
        write_video(path, total, options=OPEN_GOP if name == "a.mkv" else B_FRAMES, times=times)
    for count in (1, 4, 40):
        centres = numbers(load_frames(path, count=count, size=SIDE))
        firsts = [min(max(centre - 8, 0), total - 16) for centre in centres]
        assert window_numbers(path, count) == [list(range(first, first + 16)) for first in firsts]


@pytest.mark.parametrize("length", [1, 4, 16])
def test_a_short_clip_fills_a_window_by_repeating_frames(tmp_path, length):
    expected = np.repeat(range(length), 16 // length).tolist()
    assert window_numbers(write_video(tmp_path / "a.mp4", length), 3) == [expected] * 3


@pytest.mark.parametrize("resize", [(32, 43), (32,)])
@pytest.mark.parametrize("shape", [(90, 160), (25, 20)])
def test_a_window_is_resized_as_torchvision_does_it(tmp_path, resize, shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    (window,) = load_windows(tmp_path / "a.png", count=5, length=16, size=28, resize=resize)
    stock = VideoClassification(crop_size=(28, 28), resize_size=resize, mean=(0,) * 3, std=(1 / 255,) * 3)
    expected = stock(torch.from_numpy(noise).permute(2, 0, 1).repeat(16, 1, 1, 1)).permute(1, 2, 3, 0)
    np.testing.assert_allclose(window, expected, atol=1.01)


def flat(colour, width=SIDE):
    return np.full((SIDE, width, len(colour)), colour, np.uint8)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("default", [0, 1])
def test_a_cover_that_is_not_marked_is_not_taken_for_the_film(tmp_path, name, default):
    with av.open(tmp_path / name, "w") as container:
        cover = container.add_stream("mjpeg", 25, width=2 * SIDE, height=2 * SIDE, pix_fmt="yuvj420p")
        film = container.add_stream("libx264", 25, width=SIDE, height=SIDE)
        container.streams[default].disposition = Disposition.default.value
        container.mux(cover.encode(av.VideoFrame.from_ndarray(flat((0, 255, 0)))) + cover.encode())
        for number in range(40):
            container.mux(film.encode(av.VideoFrame.from_ndarray(numbered(number))))
        container.mux(film.encode())
    assert numbers(load_frames(tmp_path / name, count=4, size=SIDE)) == [5, 15, 25, 35]


MPEG2 = ("mpeg2video", {"g": "15", "bf": "2"})
CLOCK_WRAP = 2**33 * 25 // 90_000


@pytest.mark.parametrize(("name", "codec"), [("a.ts", ("libx264", B_FRAMES)), ("a.mpg", MPEG2)])
@pytest.mark.parametrize("starts", [(0, 0, 0), (0, 9000, 50_000), (90_000, 0, 20), (CLOCK_WRAP - 50, 0, 0)])
def test_joined_recordings_play_one_after_another(tmp_path, name, codec, starts):
    pieces, path = [], tmp_path / name
    for start, own in zip(starts, (range(150), range(150, 200), range(200, 280)), strict=True):
        write_video(path, [numbered(number) for number in own], *codec, times=range(start, start + len(own)))
        pieces.append(path.read_bytes())
    path.write_bytes(b"".join(pieces))
    slack = int(name == "a.mpg")  # it stamps only some frames, and FFmpeg guesses the others
    assert media_seconds(path) == pytest.approx(280 / 25, abs=slack / 25 + 1e-6)
    for count in (4, 28):
        expected = range(140 // count, 280, 280 // count)
        assert np.allclose(numbers(load_frames(path, count=count, size=SIDE)), expected, atol=slack)
    assert np.allclose(numbers(load_frames(path, count=2, size=SIDE, span=(7, 9))), [187, 212], atol=slack)


def joined(path, frames, **second):
    pieces = [
        write_video(path, [numbered(number) for number in own], muxer=muxer).read_bytes()
        for own, muxer in ((range(frames), {}), (range(frames, 2 * frames), second))
    ]
    path.write_bytes(b"".join(pieces))
    return path


@pytest.mark.parametrize("frames", [40, 240])  # FFmpeg's probe sees the second recording, or does not
def test_a_joined_recording_with_other_ids_is_played_or_refused(tmp_path, frames):
    path = joined(tmp_path / "a.ts", frames, mpegts_start_pid="768")
    expected = range(frames // 4, 2 * frames, frames // 2)
    assert np.allclose(numbers(load_frames(path, count=4, size=SIDE)), expected, atol=1)  # a frame is lost at the join
    for programme in {"mpegts_service_id": "7"}, {"mpegts_pmt_start_pid": "512"}:
        with pytest.raises(MediaError, match="joins recordings of different programmes"):
            load_frames(joined(path, frames, mpegts_start_pid="768", **programme), count=4, size=SIDE)


@pytest.mark.parametrize("lengths", [(10, 10), (3, 100), (240, 5)])  # FFmpeg's probe reports either codec
@pytest.mark.parametrize("names", [("H264", "MPEG2"), ("MPEG2", "H264"), ("HEVC", "H264")])
def test_a_change_of_codec_at_a_join_is_refused(tmp_path, names, lengths):
    codecs, path = {"H264": ("libx264", B_FRAMES), "MPEG2": MPEG2, "HEVC": ("libx265", HEVC)}, tmp_path / "a.ts"
    pieces = [
        write_video(path, length, *codecs[name]).read_bytes() for name, length in zip(names, lengths, strict=True)
    ]
    path.write_bytes(b"".join(pieces))
    assert reason(path).startswith(f"it changes codec from {names[0]} to {names[1]}")


def test_a_stream_of_sound_that_begins_in_mid_file_does_not_lose_the_video(tmp_path):
    video = write_video(tmp_path / "a.ts", 400).read_bytes()
    ids = {"mpegts_start_pid": "768", "mpegts_pmt_start_pid": "512"}
    with av.open(tmp_path / "a.ts", "w", container_options=ids) as container:
        add_silence(container, 1)
    (tmp_path / "a.ts").write_bytes(video + (tmp_path / "a.ts").read_bytes())
    assert numbers(load_frames(tmp_path / "a.ts", count=2, size=SIDE)) == [100, 300]


def test_a_picture_that_stands_still_while_sound_plays_is_no_join(tmp_path):
    path = tmp_path / "a.ts"
    write_video(path, 20, options={"bf": "0"}, times=[*range(10), *range(390, 400)], sound=16)
    assert numbers(load_frames(path, count=2, size=SIDE)) == [9, 9]


def test_the_size_and_the_shape_of_pixels_may_change_in_mid_stream(tmp_path):
    def narrow(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    wide = np.pad(numbered(0x1237), ((0, 0), (32, 32), (0, 0)))
    first = write_video(tmp_path / "a.ts", [wide] * 10).read_bytes()
    second = write_video(tmp_path / "a.ts", [wide[:, ::2].copy()] * 10, times=range(10, 20), prepare=narrow)
    second.write_bytes(first + second.read_bytes())
    assert numbers(load_frames(second, count=2, size=SIDE)) == [0x1237] * 2


def test_an_interlaced_frame_shows_one_moment(tmp_path):
    woven = numbered(0x1237).copy()
    woven[1::2] = numbered(0x8421)[1::2]
    path = write_video(tmp_path / "a.mp4", [woven], options={"x264-params": "tff=1", "crf": "5"})
    frames = load_frames(path, count=1, size=16)
    assert np.allclose(frames[0, 2::4, 2::4], numbered(0x1237)[8::16, 8::16], atol=20)


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_transparent_webm_is_shown_on_white(tmp_path, codec):
    def with_alpha(stream):
        stream.pix_fmt = "yuva420p"

    pictures = [flat((255, 0, 0, 255 * (number % 2))) for number in range(60)]
    path = write_video(tmp_path / "a.webm", pictures, codec, FAST_VP8 | {"auto-alt-ref": "0"}, prepare=with_alpha)
    shown = load_frames(path, count=4, size=8)[:, 4, 4]  # frames 7, 22, 37 and 52
    assert np.allclose(shown, [(255, 0, 0), (255, 255, 255)] * 2, atol=8)


def write_patches(path, signals, transfer, primaries):
    """One 10-bit frame of upright bands, from R'G'B' between 0 and 1."""
    levels = np.tile(np.repeat(signals, SIDE // len(signals), 0), (SIDE, 1, 1))
    frame = av.VideoFrame.from_ndarray((65535 * levels).round().astype(np.uint16), "rgb48le")
    frame = frame.reformat(format="yuv444p10le", dst_colorspace="bt2020", dst_color_range="MPEG")
    with av.open(path, "w") as container:
        tags = {"color_trc": transfer, "color_primaries": primaries, "colorspace": "bt2020nc", "qp": "0"}
        stream = container.add_stream("libx264", 25, tags, width=SIDE, height=SIDE, pix_fmt="yuv444p10le")
        container.mux(stream.encode(frame) + stream.encode())
    return load_frames(path, count=1, size=SIDE)[0, 0, SIDE // len(signals) // 2 :: SIDE // len(signals)]


def pq(light):
    power = (light * 203 / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(light):
    scene = (light * 203 / 1000) ** (1 / 1.2)
    return np.where(scene < 1 / 12, np.sqrt(3 * scene), 0.17883 * np.log(np.abs(12 * scene - 0.28467)) + 0.55991)


# From linear BT.709, as ITU-R BT.2087 and the Display P3 primaries give them.
TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
TO_P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]


@pytest.mark.parametrize(
    ("transfer", "curve", "primaries", "matrix"),
    [
        ("smpte2084", pq, "bt2020", TO_BT2020),
        ("arib-std-b67", hlg, "bt2020", TO_BT2020),
        ("bt709", lambda light: light ** (1 / 2.4), "bt2020", TO_BT2020),
        ("bt709", lambda light: light ** (1 / 2.4), "smpte432", TO_P3),
    ],
)
def test_hdr_and_wide_gamuts_give_the_colours_they_were_made_from(tmp_path, transfer, curve, primaries, matrix):
    card = np.array([(220, 60, 60), (255, 255, 255), (70, 160, 90), (110, 110, 110)])
    signals = curve((card / 255) ** 2.4 @ np.transpose(matrix))
    assert np.allclose(write_patches(tmp_path / "a.mp4", signals, transfer, primaries), card, atol=6)


def test_hdr_highlights_are_compressed_and_the_rest_is_left_alone(tmp_path):
    light = np.array([0.18, 1, 2, 5])[:, None].repeat(3, 1)
    grey, white, brighter, brightest = write_patches(tmp_path / "a.mp4", pq(light), "smpte2084", "bt2020")[:, 1]
    assert grey == pytest.approx(255 * 0.18 ** (1 / 2.4), abs=3)
    assert 235 < white < brighter < brightest


def damage(path, frames):
    with av.open(path) as container:
        places = [(packet.pos, packet.size) for packet in container.demux(video=0)]
    data = bytearray(path.read_bytes())
    for position, size in places[frames]:
        data[position : position + size] = b"\xff" * size
    path.write_bytes(data)
    return path


def test_play_goes_on_past_damage_but_a_sample_deep_inside_it_is_refused(tmp_path):
    options = {"g": "25", "bf": "0", "sc_threshold": "0"}
    path = damage(write_video(tmp_path / "a.mp4", 200, options=options), slice(48, 50))
    assert numbers(load_frames(path, count=4, size=SIDE, span=(1.5, 2.3))) == [40, 45, 50, 55]
    damage(path, slice(100, 175))
    assert reason(path) == "cut short or damaged: nothing can be read from 4.0 s to 5.5 s"
    assert numbers(load_frames(path, count=1, size=SIDE, span=(7, 8))) == [187]


def write_gif(path, length):
    first, *rest = (Image.fromarray(numbered(number)[..., 0]) for number in range(length))
    first.save(path, save_all=True, append_images=rest, duration=40)
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
def test_a_part_is_clipped_at_the_end_unless_its_times_are_another_files(tmp_path, name):
    path = (write_gif if name == "a.gif" else write_video)(tmp_path / name, 100)
    for end in (4, 5.5, 60, 1e300):
        assert numbers(load_frames(path, count=2, size=SIDE, span=(2.4, end))) == [70, 90]
    for span in ((4, 6), (9, None), (2.4, 6.4)):  # the last is as long as the file
        with pytest.raises(MediaError, match=r"it lasts 4\.0 s.*already cut"):
            load_frames(path, count=2, size=SIDE, span=span)


SLOW_TO_SEEK = {
    "a.mpg": MPEG2,
    "a.wmv": ("wmv2", {}),
    "a.h264": ("libx264", B_FRAMES),
    "one-keyframe.mp4": ("libx264", {"x264-params": "keyint=9999:scenecut=0"}),
    "a.gif": None,
}


@pytest.fixture
def work(monkeypatch):
    """Gains an item for each packet that PyAV reads, and each GIF frame that Pillow decodes."""
    done, open_container, prepare = [], av.open, GifImagePlugin.GifImageFile.load_prepare

    class Counting:
        def __init__(self, container):
            self.container = container

        def __getattr__(self, name):
            return getattr(self.container, name)

        def demux(self, *streams):
            for packet in self.container.demux(*streams):
                done.append(1)
                yield packet

    def counting_open(file, mode="r", **options):
        return Counting(open_container(file, **options)) if mode == "r" else open_container(file, mode, **options)

    monkeypatch.setattr(av, "open", counting_open)
    monkeypatch.setattr(GifImagePlugin.GifImageFile, "load_prepare", lambda image: done.append(1) or prepare(image))
    return done


@pytest.mark.parametrize("name", SLOW_TO_SEEK)
def test_a_videos_windows_cost_a_few_passes_however_many_they_are(tmp_path, work, name):
    path, codec = tmp_path / name, SLOW_TO_SEEK[name]
    write_video(path, 240, *codec) if codec else write_gif(path, 240)
    with closing(media.MediaFile(path)) as file:
        parts = [load_frames(file, count=2, size=SIDE, span=(at / 25, (at + 6) / 25)) for at in range(0, 240, 6)]
    assert numbers(np.concatenate(parts)) == list(range(1, 240, 3))
    assert 240 <= len(work) <= 3 * 240  # a pass for the end, and one for the frames


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mpg", "a.wmv", "a.gif"])
def test_an_open_file_gives_the_same_parts_in_any_order(tmp_path, name):
    path = tmp_path / name
    write_gif(path, 150) if name == "a.gif" else write_video(path, 150, *SLOW_TO_SEEK.get(name, ()))
    with closing(media.MediaFile(path)) as file:
        for first in (0, 4, 8, 120, 124, 60, 0, 140, 30):
            span, firsts = (first / 25, (first + 10) / 25), [min(max(first + at - 8, 0), 134) for at in (2, 7)]
            assert numbers(load_frames(file, count=2, size=SIDE, span=span)) == [first + 2, first + 7]
            windows = load_windows(file, count=2, length=16, size=SIDE, resize=(SIDE,), span=span)
            assert list(map(numbers, windows)) == [list(range(at, at + 16)) for at in firsts]


def test_thumbnails_hold_the_whole_picture_and_match_across_containers(tmp_path):
    pictures = [numbered(number).repeat(2, 1) for number in range(40)]
    for name in ("a.mp4", "a.mkv"):
        assert numbers(media.load_thumbnails(write_video(tmp_path / name, pictures), count=4, size=16)) == [
            5,
            15,
            25,
            35,
        ]


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.gif"])
def test_clips_hold_exactly_the_frames_of_their_parts(tmp_path, name):
    path = tmp_path / name
    write_gif(path, 60) if name == "a.gif" else write_video(path, 60)
    with closing(media.MediaFile(path)) as file:
        assert file.info() == (SIDE, SIDE, 2.4, 25)
        for first, stop in ((0, 7), (7, 31), (50, 60), (30, 31)):
            write_clip(file, (first / 25, stop / 25), tmp_path / "clip")
            frames = decode_all(tmp_path / "clip")
            assert numbers(np.stack([frame.to_ndarray(format="rgb24") for frame in frames])) == list(range(first, stop))
            assert media_seconds(tmp_path / "clip") == pytest.approx((stop - first) / 25)
