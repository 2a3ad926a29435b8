"""The ways in which users keep their own captions: tables, folders, tars, and times in a longer video."""

import csv
import io
import json
import shutil
import tarfile
import unicodedata

import numpy as np
import pytest
from PIL import Image

import reelcap
from reelcap.datasets.annotations import read_annotations, read_references
from reelcap.datasets.clips import Clip
from reelcap.datasets.media.files import find_media
from reelcap.datasets.media.loading import MediaError, load_frames, load_windows, media_seconds
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.synthetic.shapes import write_video

UNCAPTIONED = "media without a caption"
ROWS = [
    ("-dash.v1.mp4", "=1+1"),
    ("-dash.v1.mp4", 'a "red", round; thing'),
    ("a b.mp4", "<script>alert(1)</script>"),
    ("sub/кот.mp4", "кот спит 🐈"),
    ("猫.mp4", "a café sign"),
]
SAVED = {
    "plain": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n"),
}


def table(header, delimiter=",", rows=ROWS):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


def lines(media, caption):
    return "".join(json.dumps({media: name, caption: text}, ensure_ascii=False) + "\n" for name, text in ROWS)


def sidecars(name):
    return {name(media): "".join(f"{text}\n" for own, text in ROWS if own == media) for media, _ in ROWS}


BROKEN = [(name, text.replace("café ", "café\n")) for name, text in ROWS]
LAYOUTS = {
    "csv": {"a.csv": table(["media", "caption"])},
    "semicolons": {"a.csv": table(["MEDIA", "Caption"], ";")},
    "title": {"a.csv": "My clips;\n" + table(["File name", "Description"], ";")},
    "line break": {"a.csv": table(["video_path", "text"], rows=BROKEN)},
    "tsv": {"a.tsv": table(["media", "caption"], "\t")},
    "tsv with all that": {"a.tsv": "My clips\n" + table(["Video", "TEXT"], "\t", BROKEN)},
    "jsonl": {"a.jsonl": lines("media", "caption")},
    "metadata.csv": {"metadata.csv": table(["file_name", "text"])},
    "metadata.jsonl": {"metadata.jsonl": lines("file_name", "text")},
    "txt": sidecars(lambda media: media.removesuffix(".mp4") + ".txt"),
    "mp4.txt": sidecars(lambda media: media + ".TXT"),
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def build(source, out, **options):
    return reelcap.build_shards(source, out=out, **{"encoder": "tiny", "frames": 2, "quiet": True} | options)


@pytest.fixture(scope="module")
def media(clips, tmp_path_factory):
    names = dict(zip(dict(ROWS), sorted(clips.glob("*.mp4")), strict=False))
    return write(tmp_path_factory.mktemp("media"), {name: clip.read_bytes() for name, clip in names.items()})


@pytest.fixture(scope="module")
def clean(media, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("clean"), LAYOUTS["jsonl"])
    summary, shards = build(folder / "a.jsonl", folder / "s", media=media), ShardFolder(folder / "s")
    stored = [
        (clip.id, text) for split in summary.clips for clip in shards.clips(split) for text in clip.captions["en"]
    ]
    assert sorted(stored) == sorted(ROWS)
    return summary


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.slow
def test_every_text_format_gives_the_same_shards(media, clean, tmp_path, layout, saved):
    files = {name: SAVED[saved](text) for name, text in LAYOUTS[layout].items()}
    folder = write(shutil.copytree(media, tmp_path / "own"), files | {"._junk.txt": b"\xff", ".cache/b.txt": "no"})
    source = folder / min(files) if min(files).startswith("a.") else folder
    assert build(source, tmp_path / "shards").fingerprint == clean.fingerprint


def test_split_folders_give_the_splits(tmp_path):
    rows = "file_name,text\na.jpg,x\n"
    write(tmp_path, {"own/train/metadata.csv": rows, "own/Validation/metadata.csv": rows})
    expected = [
        Clip(f"{name}/a.jpg", f"{name}/a.jpg", split, {"en": ["x"]})
        for name, split in (("Validation", "val"), ("train", "train"))
    ]
    parts = sorted((tmp_path / "own").iterdir())
    for given in ([tmp_path / "own"], parts, [part / "metadata.csv" for part in parts]):
        assert read_references(given) == expected
    write(tmp_path, {"one/metadata.csv": "file_name,text,split\ntest/a.jpg,x,\ntest/b.jpg,x,val\nc.jpg,x,\n"})
    assert [clip.split for clip in read_references([tmp_path / "one"])] == ["test", "val", None]


def test_only_a_folder_that_was_named_or_is_inside_gives_a_split(tmp_path):
    write(tmp_path, {f"{folder}/a.txt": "x" for folder in ("dev/dogs", "videos/cats", "alone/train")})
    for given, split in ((["dev/dogs", "videos/cats"], None), (["alone/train"], None), (["alone"], "train")):
        assert {clip.split for clip in read_references([tmp_path / name for name in given])} == {split}


def test_a_folder_may_hold_links_its_own_shards_and_strays(media, clean, tmp_path):
    folder = write(shutil.copytree(media, tmp_path / "own"), LAYOUTS["metadata.csv"] | {"more/b.mp4": ""})
    (folder / "sub").rename(tmp_path / "elsewhere")
    (folder / "sub").symlink_to(tmp_path / "elsewhere")
    (folder / "loop").symlink_to(folder)
    assert build(folder, folder / "shards").fingerprint == clean.fingerprint
    assert [(row.id, row.reason) for row in read_annotations([folder]).left_out] == [("more/b.mp4", UNCAPTIONED)]
    (folder / "metadata.csv").unlink()
    write(folder, LAYOUTS["txt"] | {"caf\udce9.mp4": "", "caf\udce9.txt": "x"})
    assert build(folder, folder / "shards").fingerprint == clean.fingerprint


def test_a_folder_and_a_table_share_one_root(media, tmp_path):
    write(shutil.copytree(media, tmp_path / "side"), LAYOUTS["txt"])
    write(tmp_path, {"c.csv": "media,caption\nc.mp4,x\n", "c.mp4": (media / "a b.mp4").read_bytes()})
    summary = build([tmp_path / "side", tmp_path / "c.csv"], tmp_path / "shards")
    assert sum(summary.clips.values()) == 5 and not summary.skipped


def test_text_files_may_be_kept_apart_and_strays_are_reported(media, clean, tmp_path):
    write(tmp_path / "texts", LAYOUTS["mp4.txt"])
    assert build(tmp_path / "texts", tmp_path / "shards", media=media).fingerprint == clean.fingerprint
    folder = write(
        tmp_path / "own", {"a.jpg": "", "a.txt": "x", "b.jpg": "", "c.jpg": "", "c.txt": "\n", "README.txt": "y"}
    )
    assert [clip.id for clip in read_references([folder])] == ["a.jpg"]
    left_out = {row.id: row.reason for row in read_annotations([folder]).left_out}
    assert left_out == {"README": "text without media", "b.jpg": UNCAPTIONED, "c.jpg": UNCAPTIONED}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,caption 1,caption 2\na.mp4,x,y\n", Clip("a.mp4", "a.mp4", None, {"en": ["x", "y"]})),
        ("image,caption_en,caption_zh\na.jpg,x,狗\n", Clip("a.jpg", "a.jpg", None, {"en": ["x"], "zh": ["狗"]})),
        ("id,video_id,sentence\n1,v,x\n2,v,y\n", Clip("v", "v", None, {"en": ["x", "y"]})),
        ("video_id,file_name,caption,text\nv,a.mp4,x,y\n", Clip("v", "a.mp4", None, {"en": ["x"]})),
        ("media,text,caption_pt-BR\na,x,y\n", Clip("a", "a", None, {"en": ["x"], "pt-br": ["y"]})),
        *[
            (f"media,{times},text,start_date\nv,1,2,x,\n", Clip("v@1-2", "v", None, {"en": ["x"]}, [], 1, 2))
            for times in ("clip_start,clip_end", "From,To", "Start (mm:ss),Finish", "start_timestamp,time_end")
        ],
        ("VideoID,Start,End,Description\nv,1,2,x\n", Clip("v@1-2", "v", None, {"en": ["x"]}, [], 1, 2)),
        ("id,media,Start (s),End (s),text\nk,v,0,2,x\n", Clip("k", "v", None, {"en": ["x"]}, [], None, 2)),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "metadata.csv"])
def test_columns_under_other_names(tmp_path, name, text, expected):
    assert read_references([write(tmp_path, {name: text}) / name]) == [expected]


@pytest.mark.parametrize("start", ["62.5", '"62,5"', "1:02.5", "0:01:02.500", '"00:01:02,500"', " 62.5 s", "6.25E+01"])
def test_times_as_people_write_them(tmp_path, start):
    files = {
        "a.csv": f"media,start_time,end_time,caption\nv,{start},,x\n",
        "a.jsonl": '{"id": "v", "start": 62.5, "text": "y"}',
    }
    clips = read_references(sorted(write(tmp_path, files).iterdir()))
    assert clips == [Clip("v@62.5-", "v", None, {"en": ["x", "y"]}, [], 62.5)]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.csv": "video,image,caption\na,b,x\n"}, "both 'video' and 'image' could be the media"),
        ({"a.csv": "media,text,description\na,x,y\n"}, "both 'text' and 'description' could be the caption"),
        ({"a.csv": "media,start_frame,end_frame,caption\na,1,2,x\n"}, "start_frame is not understood"),
        *[
            ({"a.csv": f"media,{times},caption\na,1,2,x\n"}, "is not understood")
            for times in ("start,duration", "start_ms,end", "start,end_frame", "frame_start,n", "timestamp,n")
        ],
        ({"a.csv": "media;start;caption\na;1,234;x\n"}, "line 2: the start '1,234' is ambiguous"),
        ({"a.csv": "media,start,caption\na,12:30:00 AM,x\n"}, "line 2: the start '12:30:00 AM' is not a time"),
        ({"a.jsonl": '{"id": "a", "end": NaN, "caption": "x"}'}, "the end 'nan' is not a time"),
        ({"a.csv": "media,start,caption\na,-1,x\n"}, "is not a time"),
        ({"a.csv": "media,start,end,caption\na,5,5,x\n"}, "is not after the start"),
        ({"a.csv": "id,media,end,caption\nv,a,1,x\nv,a,2,y\n"}, "line 3: .*give each part its own id"),
        ({"a.jpg": "", "a.png": "", "a.txt": "x"}, "could describe a.jpg or a.png"),
        ({"metadata.csv": "", "metadata.jsonl": ""}, "holds both"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, files, cause):
    with pytest.raises(reelcap.ReelcapError, match=cause):
        read_references([write(tmp_path, files) if len(files) > 1 else write(tmp_path, files) / min(files)])


@pytest.mark.parametrize("written", ["sub\\é.mp4", "sub/é.MP4", unicodedata.normalize("NFD", "sub/é")])
def test_a_name_from_another_system_finds_its_file(tmp_path, written):
    assert find_media(write(tmp_path, {"sub/é.mp4": "x"}), written) == tmp_path / "sub/é.mp4"


def seconds_shown(frames):
    return np.round(frames.mean((-3, -2, -1)) / 20).astype(int).tolist()


@pytest.fixture(params=["long.mp4", "long.gif"])
def long_video(request, tmp_path):
    """Ten seconds, each of its own grey."""
    path, pictures = tmp_path / request.param, [Image.new("RGB", (96, 96), (20 * n,) * 3) for n in range(10)]
    if path.suffix == ".gif":
        pictures[0].save(path, save_all=True, append_images=pictures[1:], duration=1000)
    else:
        write_video(path, [picture for picture in pictures for _ in range(8)])
    return path


def test_a_row_with_times_stores_that_part(long_video, tmp_path):
    rows = [(long_video.name, *span, "x", "train") for span in (("", 2), (3, 7), (8, ""), (6, 10.4), (12, 14), (5, 15))]
    write(tmp_path, {"a.csv": table(["media", "start", "end", "caption", "split"], rows=rows)})
    skipped = build(tmp_path / "a.csv", tmp_path / "shards", frames=4).skipped
    assert [reason[:37] for reason in skipped.values()] == ["it lasts 10.0 s, and its times reach "] * 2
    shards = ShardFolder(tmp_path / "shards")
    stored = {
        one.id.partition("@")[2]: seconds_shown(one.streams["frames"])
        for one in shards.read_many(shards.positions("train"))
    }
    assert stored == {"0-2": [0, 0, 1, 1], "3-7": [3, 4, 5, 6], "8-": [8, 8, 9, 9], "6-10.4": [6, 7, 8, 9]}
    assert media_seconds(long_video) == 10
    windows = load_windows(long_video, count=2, length=3, size=8, resize=(8,), span=(4, 6))
    assert [window[1] for window in seconds_shown(windows)] == [4, 5]


def test_a_still_image_has_no_part(tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    with pytest.raises(MediaError, match="no start or end"):
        load_frames(tmp_path / "a.png", count=1, size=8, span=(1, 2))


def pack(path, members):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.fixture
def tars(clips, tmp_path):
    picture = io.BytesIO()
    Image.new("RGB", (40, 30), "red").save(picture, "JPEG")
    video, picture = (clips / "synthetic-test-0000.mp4").read_bytes(), picture.getvalue()
    images = {"000.jpg": picture, "000.txt": b"a red\nwall", "000.json": b'{"url": "x"}', "001.jpg": picture}
    videos = {"100_0.mp4": video, "100_0.jpg": picture, "100_0.json": b'{"caption": "it moves"}', "100_0.pkl": b"x"}
    pack(tmp_path / "tars/train-00001.tar", videos | {"../up.mp4": b"junk", "../up.txt": b"broken"})
    return pack(tmp_path / "tars/train-00000.tar", images).parent


def test_webdataset_shards_are_imported(clips, tars, tmp_path):
    summary = build(tars, tmp_path / "shards")
    assert list(summary.skipped) == ["train-00001.tar/../up.mp4"] and not (tmp_path / "up.mp4").exists()
    assert [row.id for row in read_annotations([tars]).left_out] == ["001.jpg", "100_0.jpg"]
    shards = ShardFolder(tmp_path / "shards")
    stored = {one.captions["en"][0]: one.streams["frames"] for one in shards.read_many(shards.positions("train"))}
    assert stored["a red wall"].mean((0, 1, 2)) == pytest.approx([255, 0, 0], abs=3)
    assert (
        np.abs(stored["it moves"] - 1.0 * load_frames(clips / "synthetic-test-0000.mp4", count=2, size=48)).mean() < 2
    )
    assert build(sorted(tars.iterdir()), tmp_path / "again").fingerprint == summary.fingerprint


def test_a_cut_tar_is_refused_wherever_it_was_cut(tars):
    tar = tars / "train-00000.tar"
    whole = tar.read_bytes()
    for length in (0, 100, 512, 700, 1536, 1600, 2560, 3584):
        tar.write_bytes(whole[:length])
        with pytest.raises(reelcap.ReelcapError, match=r"train-00000\.tar: cut short"):
            read_references([tars])
