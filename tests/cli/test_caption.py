import csv
import io
import json
import os
import shutil
import subprocess

import av
import pytest

import reelcap
from reelcap import Description
from reelcap.datasets.annotations import read_references
from reelcap.datasets.synthetic.shapes import write_video
from reelcap.inference.outputs.writer import CaptionOutput
from support import command


def test_a_folder_is_captioned_past_its_bad_files(cli, model_folder, clips, tmp_path):
    (tmp_path / "sub").mkdir()
    good = [
        shutil.copy(clips / f"synthetic-train-000{n}.mp4", tmp_path / name)
        for n, name in enumerate(["-a.MP4", "sub/猫.mp4"])
    ]
    for name, content in {"b.mp4": b"", "c.jpg": b"junk", "notes.txt": b"", "._a.mp4": b""}.items():
        (tmp_path / name).write_bytes(content)
    status, printed = cli("caption", model_folder, tmp_path, tmp_path / "gone.mp4", "--json")
    captions = reelcap.caption(model_folder, good)
    assert json.loads(printed.out) == [{"media": str(a), "caption": b} for a, b in zip(good, captions, strict=True)]
    assert status == f"error: 3 of 5 could not be captioned; {tmp_path}/b.mp4: empty file"
    assert "c.jpg: cannot decode" in printed.err and "gone.mp4: file not found" in printed.err


def test_a_name_that_is_not_utf8_is_printed_as_it_is(model_folder, clips, tmp_path):
    shutil.copy(clips / "synthetic-train-0000.mp4", tmp_path / "caf\udce9.mp4")
    printed = subprocess.check_output(
        command("caption", model_folder, tmp_path), env=os.environ | {"PYTHONIOENCODING": "utf-8"}
    )
    assert b"/caf\xe9.mp4\t" in printed


@pytest.fixture
def film(clips, tmp_path):
    """Six clips of 1.5 s end to end, and a still rest of a quarter of a second."""
    frames = []
    for number in range(6):
        with av.open(clips / f"synthetic-train-000{number}.mp4") as container:
            frames += [frame.to_image() for frame in container.decode(video=0)]
    write_video(tmp_path / "film.mp4", frames + frames[-1:] * 2)
    return tmp_path / "film.mp4"


def test_windows_are_captioned_as_the_same_parts_in_shards_are(cli, film, model_folder, timm_encoder, tmp_path):
    assert cli("caption", model_folder, film, "--window", 1.5, "--out", tmp_path / "film.csv")[0] == 0
    parts = read_references([tmp_path / "film.csv"])
    assert [(part.start or 0, part.end) for part in parts] == [(1.5 * n, 1.5 * n + 1.5) for n in range(5)] + [
        (7.5, 9.25)
    ]
    summary = reelcap.build_shards(tmp_path / "film.csv", out=tmp_path / "shards", encoder=timm_encoder, frames=3)
    stored = {}
    for split in summary.clips:
        stored |= reelcap.evaluate(model_folder, data=tmp_path / "shards", split=split, meteor=False).captions
    assert stored == {part.id: part.captions["en"][0] for part in parts} and len(set(stored.values())) > 1


def played(path):
    """The cues as FFmpeg reads them."""
    with av.open(path) as container:
        packets = [packet for packet in container.demux() if packet.size]
        return [(one.pts / 1000, (one.pts + one.duration) / 1000, bytes(one).decode()) for one in packets]


@pytest.mark.parametrize("name", ["film.srt", "film.VTT"])
def test_subtitles_cover_the_video(cli, film, model_folder, tmp_path, name):
    assert cli("caption", model_folder, film, "--out", tmp_path / name)[0] == 0
    cues, windows = played(tmp_path / name), list(reelcap.CaptionModel(model_folder).describe(film, window=5))
    assert (cues[0][0], cues[-1][1]) == (0, 9.25)
    assert [text for *_, text in cues] == list(dict.fromkeys(window.caption for window in windows))


def test_a_caption_stays_text_in_subtitles(tmp_path):
    texts = ["<i>a</i> & b", "<i>a</i> & b", "00:00:09,000 --> 00:00:10,000"]
    parts = [Description("v", text, 3599.5 + at, 3600.5 + at) for at, text in enumerate(texts)]
    for kind, first in {"vtt": "&lt;i&gt;a&lt;/i&gt; &amp; b", "srt": "<\u2060i>a<\u2060/i> & b"}.items():
        CaptionOutput.choose(["v"], None, tmp_path / f"a.{kind}", None, None).write(parts, print)
        cues = played(tmp_path / f"a.{kind}")
        assert cues[0] == (3599.5, 3601.5, first) and [cue[:2] for cue in cues[1:]] == [(3601.5, 3602.5)]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_no_cell_of_a_sheet_is_a_formula(tmp_path, text, name, delimiter):
    descriptions = [Description(f"{text}.mp4", text), Description("a.mp4", '"=x";=1,\t=2')]
    CaptionOutput.choose(["a"], None, tmp_path / name, None, None).write(descriptions, print)
    rows = list(csv.reader(io.StringIO((tmp_path / name).read_text("utf-8-sig")), delimiter=delimiter))
    assert [row[:2] for row in rows[1:]] == [[f"./{text}.mp4", f"'{text}"], ["a.mp4", '"=x";=1,\t=2']]


def test_a_file_that_appears_while_captioning_is_not_replaced(tmp_path):
    output = CaptionOutput.choose(["a"], None, tmp_path / "a.csv", None, None)
    (tmp_path / "a.csv").write_text("mine")
    with pytest.raises(reelcap.ReelcapError, match="would be lost"):
        output.write([Description("a.mp4", "a dog")], print)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
