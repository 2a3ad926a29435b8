import csv
import io

import av
import pytest

import reelcap
from reelcap import Description
from reelcap.inference.outputs.writer import choose_format, write_rows


def write(file, rows):
    write_rows(choose_format(None, file.name), rows, file)


def played(path):
    """The cues as FFmpeg reads them."""
    with av.open(path) as container:
        packets = [packet for packet in container.demux() if packet.size]
        return [(one.pts / 1000, (one.pts + one.duration) / 1000, bytes(one).decode()) for one in packets]


def test_a_caption_stays_text_in_subtitles(tmp_path):
    texts = ["<i>a</i> & b", "<i>a</i> & b", "00:00:09,000 --> 00:00:10,000"]
    parts = [Description("v", text, 3599.5 + at, 3600.5 + at) for at, text in enumerate(texts)]
    for kind, first in {"vtt": "&lt;i&gt;a&lt;/i&gt; &amp; b", "srt": "<\u2060i>a<\u2060/i> & b"}.items():
        write(tmp_path / f"a.{kind}", parts)
        cues = played(tmp_path / f"a.{kind}")
        assert cues[0] == (3599.5, 3601.5, first) and [cue[:2] for cue in cues[1:]] == [(3601.5, 3602.5)]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_no_cell_of_a_sheet_is_a_formula(tmp_path, text, name, delimiter):
    descriptions = [Description(f"{text}.mp4", text), Description("a.mp4", '"=x";=1,\t=2')]
    write(tmp_path / name, descriptions)
    rows = list(csv.reader(io.StringIO((tmp_path / name).read_text("utf-8-sig")), delimiter=delimiter))
    assert [row[:2] for row in rows[1:]] == [[f"./{text}.mp4", f"'{text}"], ["a.mp4", '"=x";=1,\t=2']]


def test_equal_shots_keep_a_cue_each(tmp_path):
    write(tmp_path / "a.srt", [Description("v", "a dog", at, at + 1, shot=at) for at in range(2)])
    assert played(tmp_path / "a.srt") == [(0, 1, "a dog"), (1, 2, "a dog")]


def test_parquet_has_one_schema_whatever_the_rows_hold(tmp_path):
    from pyarrow import parquet

    write(tmp_path / "a.parquet", [Description("caf\udce9.png", "a dog", width=4, loops=False)] * 10_001)
    table = parquet.read_table(tmp_path / "a.parquet")
    assert len(table) == 10_001 and str(table.schema.field("start").type) == "double"
    first = {name: value for name, value in table.slice(0, 1).to_pylist()[0].items() if value is not None}
    assert first == {"media": "caf\\xe9.png", "caption": "a dog", "width": 4, "loops": False}
    with pytest.raises(reelcap.ReelcapError, match="name a file with --out"):
        choose_format("parquet", None)
