import csv
import io

import av
import pytest

import reelcap
from reelcap import Description
from reelcap.inference import outputs
from reelcap.inference.outputs.writer import CaptionOutput


def played(path):
    """The cues as FFmpeg reads them."""
    with av.open(path) as container:
        packets = [packet for packet in container.demux() if packet.size]
        return [(one.pts / 1000, (one.pts + one.duration) / 1000, bytes(one).decode()) for one in packets]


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


PARQUET = """
import pyarrow
from pyarrow import parquet

from reelcap.inference.outputs import OutputFormat


def write(descriptions, file):
    rows = [{"media": row.media, "caption": row.caption} for row in descriptions]
    parquet.write_table(pyarrow.Table.from_pylist(rows), file)


FORMAT = OutputFormat(write, binary=True)
"""


def test_a_new_format_is_one_module_and_one_line(tmp_path, monkeypatch):
    from pyarrow import parquet

    (tmp_path / "added.py").write_text(PARQUET)
    monkeypatch.setattr(outputs, "__path__", [*outputs.__path__, str(tmp_path)])
    monkeypatch.setitem(outputs.FORMATS, "added", "added:FORMAT")
    output = CaptionOutput.choose(["a"], None, tmp_path / "a.added", None, None)
    with pytest.raises(reelcap.ReelcapError, match=r"1 of 2 could not be captioned; b\.mp4: empty file"):
        output.write([Description("a.mp4", "a dog"), Description("b.mp4", error="empty file")], print)
    assert parquet.read_table(tmp_path / "a.added").to_pylist() == [{"media": "a.mp4", "caption": "a dog"}]
    with pytest.raises(reelcap.ReelcapError, match="name a file with --out"):
        CaptionOutput.choose(["a"], "added", None, None, None)


def test_a_still_image_gets_no_subtitles_and_no_file(tmp_path):
    with pytest.raises(reelcap.ReelcapError, match=r"^a\.png: a still image has no subtitles$"):
        CaptionOutput.choose(["a.png"], None, tmp_path / "a.srt", None, None).write([Description("a.png", "a")], print)
    assert list(tmp_path.iterdir()) == []
