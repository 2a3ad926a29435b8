import pickle
import struct
import zlib

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from reelcap.base.errors import ReelcapError
from reelcap.datasets.media.files import find_media, media_file
from reelcap.datasets.media.loading import MediaError, load_frames

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def reload(picture, path, *, size=16, count=4, crop_fraction=1.0, **save_options):
    picture.save(path, **save_options)
    return load_frames(path, count=count, size=size, crop_fraction=crop_fraction)


def reason(path):
    with pytest.raises(MediaError) as caught:
        load_frames(path, count=4, size=16)
    return caught.value.reason


@pytest.mark.parametrize(
    ("shape", "crop_fraction", "resized", "corner"),
    [((200, 100), 1.0, (64, 32), (16, 0)), ((90, 150), 0.875, (37, 61), (2, 14)), ((10, 8), 1.0, (40, 32), (4, 0))],
)
def test_the_shorter_side_is_resized_and_the_centre_cropped(tmp_path, shape, crop_fraction, resized, corner):
    picture = noise(*shape)
    frames = reload(picture, tmp_path / "a.png", size=32, crop_fraction=crop_fraction)
    expected = picture.resize(resized, Image.Resampling.BICUBIC).crop((*corner, corner[0] + 32, corner[1] + 32))
    assert (frames.shape, frames.dtype) == ((1, 32, 32, 3), np.uint8)
    assert np.allclose(frames[0], expected, atol=1)


def test_a_large_jpeg_is_close_to_its_full_decode(tmp_path):
    frames = reload(noise(40, 30).resize((1600, 1200)), tmp_path / "a.jpg", size=48)
    with Image.open(tmp_path / "a.jpg") as decoded:
        assert np.allclose(frames, reload(decoded, tmp_path / "a.bmp", size=48), atol=8)


def test_a_thin_strip_is_not_enlarged_whole(tmp_path):
    assert (reload(Image.new("RGB", (1_000_000, 1), RED), tmp_path / "a.png", size=224) == RED).all()


@pytest.mark.parametrize(
    ("name", "picture", "options", "expected"),
    [
        ("grey.jpg", Image.new("L", (20, 20), 90), {}, 90),
        ("bilevel.png", Image.new("1", (20, 20), 1), {}, 255),
        ("deep.png", Image.new("I;16", (20, 20), 90 * 257), {}, 90),
        ("deep.tif", Image.new("I;16B", (20, 20), 90 * 257), {}, 90),
        ("deep.pgm", Image.new("I", (20, 20), 90 * 257), {}, 90),
        ("float.tif", Image.new("F", (20, 20), 0.4), {}, 102),
        ("cmyk.jpg", Image.new("CMYK", (20, 20), (0, 255, 255, 0)), {}, RED),
        ("palette.png", Image.new("P", (20, 20), BLUE), {}, BLUE),
        ("clear.png", Image.new("P", (20, 20), BLUE), {"transparency": 0}, WHITE),
        ("half.png", Image.new("RGBA", (20, 20), (255, 0, 0, 128)), {}, (255, 127, 127)),
        ("clear-grey.png", Image.new("LA", (20, 20), (0, 0)), {}, WHITE),
        ("still.gif", Image.new("RGB", (20, 20), GREEN), {}, GREEN),
        ("a.webp", Image.new("RGB", (20, 20), GREEN), {"lossless": True}, GREEN),
        ("misnamed.mp4", Image.new("RGB", (20, 20), GREEN), {"format": "PNG"}, GREEN),
        ("preview.mpo", Image.new("L", (20, 20), 90), {"append_images": [Image.new("L", (20, 20))]}, 90),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_gives_what_a_viewer_shows(tmp_path, name, picture, options, expected):
    frames = reload(picture, tmp_path / name, **options)
    assert frames.shape == (1, 16, 16, 3)
    assert np.allclose(frames, expected, atol=2)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize(("orientation", "turn"), [(2, "FLIP_LEFT_RIGHT"), (6, "ROTATE_90"), (8, "ROTATE_270")])
def test_exif_orientation_is_applied(tmp_path, name, orientation, turn):
    upright = noise(4, 3).resize((64, 48))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    frames = reload(upright.transpose(Image.Transpose[turn]), tmp_path / name, exif=exif, quality=95)
    assert np.allclose(frames, reload(upright, tmp_path / "upright.png"), atol=10)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_an_animation_is_sampled_by_time(tmp_path, name):
    first, *others = (Image.new("RGB", (20, 20), colour) for colour in (RED, GREEN, BLUE))
    frames = reload(first, tmp_path / name, count=5, append_images=others, duration=[100, 600, 300], lossless=True)
    assert [tuple(frame[8, 8]) for frame in frames] == [GREEN, GREEN, GREEN, BLUE, BLUE]


def test_an_animation_without_delays_plays_evenly(tmp_path):
    frames = reload(Image.new("RGB", (20, 20), RED), tmp_path / "a.gif", append_images=[Image.new("RGB", (20, 20))])
    assert frames[:, 8, 8, 0].tolist() == [255, 255, 0, 0]


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.gif", "a.webp", "a.bmp", "a.tif"])
@pytest.mark.parametrize("share", [0.002, 0.6])
def test_a_cut_image_is_refused_quietly(tmp_path, capfd, name, share):
    path = tmp_path / name
    noise(64, 64).save(path, **({"append_images": [noise(64, 64).rotate(90)]} if name == "a.gif" else {}))
    data = path.read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    assert reason(path).startswith("cannot decode")
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 100_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    path = tmp_path / "a.png"
    Image.new("L", (1, 1)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    assert "150,000,000 pixels" in reason(path)


def test_files_that_are_not_media(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    (tmp_path / "notes.txt").write_text("FFmpeg can draw a text file as a video.\n" * 100)
    assert reason(tmp_path / "missing.mp4") == "file not found"
    assert reason(tmp_path / "empty.mp4") == "empty file"
    assert reason(tmp_path) == "not a file"
    assert reason(tmp_path / "page.jpg").startswith("cannot decode")
    assert reason(tmp_path / "notes.txt").startswith("cannot decode")


@pytest.mark.parametrize("settings", [{"count": 0}, {"size": 0}, {"crop_fraction": 1.5}])
def test_bad_settings_are_not_blamed_on_the_file(tmp_path, settings):
    with pytest.raises(ReelcapError, match="at least 1") as caught:
        reload(noise(8, 8), tmp_path / "a.png", **settings)
    assert not isinstance(caught.value, MediaError)


def test_locate_adds_an_extension_only_when_needed(tmp_path):
    for name in ("exact", "exact.mp4", "clip.1.webm", "-x_1_2.AVI", "frames.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "frames").mkdir()
    found = [find_media(tmp_path, media).name.lower() for media in ("exact", "clip.1", "-x_1_2", "frames")]
    assert found == ["exact", "clip.1.webm", "-x_1_2.avi", "frames.jpg"]


@pytest.mark.parametrize("media", ["missing", "x" * 1000, "a\0b"], ids=["missing", "overlong", "nul"])
def test_locate_reports_a_missing_file_across_processes(tmp_path, media):
    assert find_media(tmp_path, media) is None
    with pytest.raises(MediaError) as caught, media_file(tmp_path, media):
        pass
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.reason, str(error)) == ("file not found", f"{tmp_path / media}: file not found")


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_IS_GREEN = SRGB.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "a.avif"])
def test_a_colour_profile_is_applied(tmp_path, name):
    frames = reload(Image.new("RGB", (20, 20), (200, 40, 90)), tmp_path / name, icc_profile=RED_IS_GREEN)
    assert np.allclose(frames, (40, 200, 90), atol=4)


def test_a_colour_profile_keeps_transparency(tmp_path):
    frames = reload(Image.new("RGBA", (20, 20), (*RED, 128)), tmp_path / "a.png", icc_profile=RED_IS_GREEN)
    assert np.allclose(frames, (127, 255, 127), atol=2)


@pytest.mark.parametrize(("mode", "profile"), [("RGB", SRGB), ("RGB", SRGB[:200]), ("L", RED_IS_GREEN)], ids=range(3))
def test_a_standard_damaged_or_unfitting_profile_changes_nothing(tmp_path, mode, profile):
    picture = noise(16, 16).convert(mode)
    assert np.array_equal(reload(picture, tmp_path / "a.png", icc_profile=profile)[0], picture.convert("RGB"))


def box(kind, *parts):
    return struct.pack(">I", 8 + sum(map(len, parts))) + kind + b"".join(parts)


def write_heic(path, picture, *properties):
    """One HEVC frame in the boxes of HEIF, which neither PyAV nor Pillow writes."""
    with av.open(path, "w", "mp4") as container:
        options = {"x265-params": "log-level=none:pools=none:bframes=0", "color_range": "pc"}
        stream = container.add_stream(
            "libx265", 25, options, width=picture.width, height=picture.height, pix_fmt="yuv444p"
        )
        frame = av.VideoFrame.from_ndarray(np.asarray(picture.convert("YCbCr")).transpose(2, 0, 1), "yuv444p")
        container.mux(stream.encode(frame) + stream.encode())
    with av.open(path) as container:
        setup, data = container.streams.video[0].codec_context.extradata, bytes(next(container.demux()))
    flags, head = bytes(4), box(b"ftyp", b"heic", bytes(4), b"mif1heic")
    properties = (box(b"hvcC", setup), box(b"ispe", flags, struct.pack(">II", *picture.size)), *properties)
    links = struct.pack(">IHB", 1, 1, len(properties)) + bytes(range(0x81, 0x81 + len(properties)))
    meta = box(
        b"meta",
        flags,
        box(b"hdlr", flags, bytes(4), b"pict", bytes(13)),
        box(b"pitm", flags, b"\0\1"),
        box(b"iloc", flags, struct.pack(">HHHHHII", 0x4400, 1, 1, 0, 1, len(head) + 8, len(data))),
        box(b"iinf", flags, b"\0\1", box(b"infe", b"\2\0\0\0\0\1\0\0hvc1\0")),
        box(b"iprp", box(b"ipco", *properties), box(b"ipma", flags, links)),
    )
    path.write_bytes(head + box(b"mdat", data) + meta)
    return path


def test_heic_is_read_upright_and_a_cut_one_is_refused(tmp_path):
    picture = Image.new("RGB", (64, 64), RED)
    picture.paste(BLUE, (0, 32, 64, 64))
    path = write_heic(tmp_path / "a.heic", picture, box(b"irot", b"\1"))  # a quarter turn anticlockwise
    frames = load_frames(path, count=4, size=16)
    assert np.allclose(frames[:, 8, [2, 13]], [[RED, BLUE]], atol=6)
    path.write_bytes(path.read_bytes()[:-40])
    assert reason(path).startswith("cannot decode")


@pytest.mark.parametrize("name", ["a.heic", "a.avif", "a.png"])
def test_an_hdr_still_is_tone_mapped(tmp_path, name):
    path, white = tmp_path / name, Image.new("RGB", (64, 64), (148,) * 3)  # 58% of PQ's range, by ITU-R BT.2408
    tags = b"nclx" + struct.pack(">HH", 9, 16)
    if name == "a.heic":
        write_heic(path, white, box(b"colr", tags, b"\0\6\x80"))
    elif name == "a.avif":
        white.save(path)
        before, _, after = path.read_bytes().partition(b"nclx")
        path.write_bytes(before + tags + after[4:])
    else:
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([9, 16, 0, 1]))
        white.save(path, pnginfo=chunks)
    assert np.allclose(load_frames(path, count=1, size=8), WHITE, atol=6)


def test_an_apngs_poster_is_not_played(tmp_path):
    poster, *played = (Image.new("RGB", (20, 20), colour) for colour in (GREEN, RED, BLUE))
    frames = reload(poster, tmp_path / "a.png", count=2, append_images=played, default_image=True, duration=50)
    assert [tuple(frame[8, 8]) for frame in frames] == [RED, BLUE]
