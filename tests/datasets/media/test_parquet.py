"""Parquet files that hold their media's bytes, as the Hugging Face hub keeps them."""

import io
import random
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import reelcap
from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations import read_annotations
from reelcap.datasets.media import parquet as parquet_files
from reelcap.datasets.media.files import media_file


@pytest.fixture(autouse=True)
def _free_unpacked():
    yield
    parquet_files.UNPACKED.close()


def picture(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def stored(seed, path=None):
    return {"bytes": picture(seed), "path": path}


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=4)
    return path


def content(folder, clip):
    with media_file(folder, clip.media) as file:
        return file.read_bytes()


@pytest.mark.parametrize(
    "row",
    [
        {"image": stored(0, "C:\\old\\a.png"), "filename": "a.png", "caption": ["a card"]},
        {"jpg": stored(0), "text": "a card"},
        {"image": picture(0), "caption": "a card"},
        {"mask": stored(1), "video": stored(0), "caption": "a card"},
        {"images": [stored(0)], "messages": [{"role": "assistant", "content": "a card"}]},
    ],
    ids=["beside its name", "any column", "bare bytes", "two columns", "chat"],
)
def test_shapes_of_stored_media(tmp_path, row):
    [clip] = read_annotations([write(tmp_path / "a.parquet", [row])], media=tmp_path).clips
    assert (content(tmp_path, clip), clip.captions) == (picture(0), {"en": ["a card"]})


def test_shuffled_reads_pass_over_the_file_once(tmp_path, monkeypatch):
    rows = [{"image": stored(at % 20, "image.png"), "text": str(at)} for at in range(40)]
    clips = read_annotations([write(tmp_path / "a.parquet", rows)]).clips
    assert [clip.captions["en"] for clip in clips] == [[str(at), str(at + 20)] for at in range(20)]
    passes, rows_of = [], parquet_files.parquet_rows
    monkeypatch.setattr(parquet_files, "parquet_rows", lambda path: passes.append(path) or rows_of(path))
    for at in random.Random(0).sample(range(20), 20):
        assert content(tmp_path, clips[at]) == picture(at)
    assert len(passes) == 1


def test_a_repository_is_built_and_a_changed_file_is_noticed(tmp_path):
    def build(out, seeds):
        for split, own in (("train", seeds), ("val", [8]), ("test", [9])):
            rows = [{"image": stored(seed, "a.png"), "text": "a card"} for seed in own]
            rows += [{"image": {"bytes": b"no picture", "path": "b.png"}, "text": "a card"}] if split == "test" else []
            write(tmp_path / "set" / "data" / f"{split}-00000-of-00001.parquet", rows)
        return reelcap.build_shards(tmp_path / "set", out=tmp_path / out, encoder="tiny", frames=1, quiet=True)

    first, changed, fresh = build("shards", [0, 1, 2]), build("shards", [0, 1, 3]), build("fresh", [0, 1, 3])
    assert first.clips == changed.clips == {"train": 3, "val": 1, "test": 1}
    assert [name.rpartition("/")[2] for name in first.skipped] == ["b.png"]
    assert first.fingerprint != changed.fingerprint == fresh.fingerprint


def test_a_temporary_folder_that_cannot_be_written_stops_the_build(tmp_path, monkeypatch):
    file = write(tmp_path / "a.parquet", [{"image": stored(0), "text": "a card"}])
    [clip] = read_annotations([file]).clips
    monkeypatch.setattr(tempfile, "tempdir", str(file))
    with pytest.raises(ReelcapError, match="set TMPDIR"):
        content(tmp_path, clip)
