import json
import shutil

import numpy as np
import pytest
import webdataset

import reelcap
from reelcap import ReelcapError
from reelcap.base.settings import VisualSpec
from reelcap.datasets.clips import Clip
from reelcap.datasets.media.loading import load_frames
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.writer import ShardWriter, write_shard
from reelcap.datasets.text.translated import translated_clip


def build(clips, out, annotations=None, **options):
    options = {"encoder": "tiny", "frames": 3, "clips_per_shard": 10} | options
    return reelcap.build_shards(annotations or clips / "captions.jsonl", media=clips, out=out, **options)


def read_all(folder, split):
    shards = ShardFolder(folder)
    return [shards.read(*place) for place in shards.positions(split)]


@pytest.fixture
def written(monkeypatch):
    """The names of the shards that get written."""
    names, write = [], ShardWriter.write
    monkeypatch.setattr(ShardWriter, "write", lambda self, name, *rest: names.append(name) or write(self, name, *rest))
    return names


def test_the_stock_library_reads_what_we_read(feature_shards):
    tars = sorted(map(str, feature_shards.glob("train-*.tar")))
    stock = list(webdataset.WebDataset(tars, shardshuffle=False).decode())
    assert len(stock) == 23
    for theirs, ours in zip(stock, read_all(feature_shards, "train"), strict=True):
        assert (theirs["json"]["id"], theirs["json"]["captions"]) == (ours.id, ours.captions)
        for name in ("appearance", "classes"):
            np.testing.assert_array_equal(theirs[f"{name}.npy"], ours.streams[name])
    assert list(ShardFolder(feature_shards).captions("train", "en")) == [sample["json"]["id"] for sample in stock]


def test_stored_frames_are_the_sampled_ones(clips, frame_shards):
    for sample in read_all(frame_shards, "val"):
        original = load_frames(clips / f"{sample.id}.mp4", count=3, size=48)
        assert np.abs(sample.streams["frames"].astype(int) - original).mean() < 2


def test_bad_clips_are_listed_and_come_in_once_they_are_fixed(clips, tmp_path):
    good = (clips / "synthetic-train-0000.mp4").read_bytes()
    files = {"clip.1.mp4": good, "clip.2.mp4": good, "empty.mp4": b"", "cut.mp4": good[: len(good) // 2]}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    rows = [f"{name},a shape,train" for name in (*files, "absent.mp4")]
    (tmp_path / "a.csv").write_text("\n".join(["media,caption,split", *rows]))
    summary = build(tmp_path, tmp_path / "out", tmp_path / "a.csv")
    assert {sample.id for sample in read_all(tmp_path / "out", "train")} == {"clip.1.mp4", "clip.2.mp4"}
    assert summary.skipped.keys() == {"empty.mp4", "cut.mp4", "absent.mp4"}
    assert (summary.skipped["absent.mp4"], summary.skipped["empty.mp4"]) == ("file not found", "empty file")

    (tmp_path / "absent.mp4").write_bytes(good)
    assert build(tmp_path, tmp_path / "out", tmp_path / "a.csv").clips == {"train": 3}


def test_an_interrupted_build_resumes_to_the_same_bytes(clips, frame_shards, tmp_path, written, monkeypatch):
    decode = ShardWriter._decode

    def interrupt_in_the_third_shard(self, clip):
        if len(written) == 3:
            raise KeyboardInterrupt
        return decode(self, clip)

    monkeypatch.setattr(ShardWriter, "_decode", interrupt_in_the_third_shard)
    with pytest.raises(KeyboardInterrupt):
        build(clips, tmp_path)
    with pytest.raises(ReelcapError, match="not a finished shard folder"):
        ShardFolder(tmp_path)
    assert build(clips, tmp_path).fingerprint == reelcap.verify_shards(frame_shards).fingerprint
    assert written[3:] == ["train-00002", "val-00000", "test-00000"]


@pytest.mark.parametrize("damage", ["cut at a sample", "altered", "deleted"])
def test_a_damaged_shard_is_named_and_repaired(clips, frame_shards, tmp_path, written, damage):
    folder = shutil.copytree(frame_shards, tmp_path / "shards")
    tar = folder / "train-00001.tar"
    content, offsets = (
        bytearray(tar.read_bytes()),
        json.loads((folder / "index/train-00001.json").read_text())["offsets"],
    )
    tar.unlink()
    if damage == "altered":
        content[offsets[4] + 700] ^= 1
    if damage != "deleted":
        tar.write_bytes(content if damage == "altered" else content[: offsets[4]])
    for check in (reelcap.verify_shards, lambda folder: read_all(folder, "train")):
        with pytest.raises(ReelcapError, match=r"train-00001\.tar"):
            check(folder)
    build(clips, folder)
    assert written == ["train-00001"]
    assert reelcap.verify_shards(folder) == reelcap.verify_shards(frame_shards)


def test_existing_output_is_never_overwritten(clips, frame_shards, tmp_path):
    with pytest.raises(ReelcapError, match="was built with --encoder tiny --frames 3"):
        build(clips, frame_shards, frames=5)
    assert reelcap.verify_shards(frame_shards).clips == {"train": 23, "val": 5, "test": 6}
    (tmp_path / "train-00000.tar").write_text("mine")
    with pytest.raises(ReelcapError, match=r"already holds train-00000\.tar"):
        build(clips, tmp_path)
    assert (tmp_path / "train-00000.tar").read_text() == "mine"


def test_the_tokenizer_never_sees_held_out_captions(clips, tmp_path):
    rows = ["media,caption,split", "synthetic-train-0000.mp4,aaa,train", "synthetic-val-0000.mp4,zzz,val"]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    build(clips, tmp_path / "out", tmp_path / "a.csv")
    tokenizer = ShardFolder(tmp_path / "out").tokenizer("en")
    assert "z" not in tokenizer.decode(tokenizer.encode("zzz", 9))


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 3}, "upgrade reelcap"), ({"splits": 3}, "damaged")]
)
def test_a_newer_or_damaged_manifest_is_refused(frame_shards, tmp_path, change, message):
    manifest = json.loads((frame_shards / "manifest.json").read_text())
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | change))
    with pytest.raises(ReelcapError, match=message):
        ShardFolder(tmp_path)


def test_building_again_keeps_clips_whose_files_have_gone(clips, tmp_path):
    media = shutil.copytree(clips, tmp_path / "media")
    before = build(media, tmp_path / "out")
    for file in sorted(media.glob("*.mp4"))[1:]:
        file.unlink()
    assert build(media, tmp_path / "out") == before


def test_chinese_that_is_filed_as_english_is_refused(clips, tmp_path):
    (tmp_path / "a.csv").write_text("media,caption\nsynthetic-train-0000.mp4,一只狗在跑", encoding="utf-8")
    with pytest.raises(ReelcapError, match="--lang zh"):
        build(clips, tmp_path / "out", tmp_path / "a.csv")
    assert build(clips, tmp_path / "out", tmp_path / "a.csv", lang="zh").languages == ["zh"]


def test_rows_that_name_one_file_share_a_split(clips, tmp_path):
    rows = [f"{row},synthetic-train-{row % 20:04d}.mp4,a shape" for row in range(100)]
    (tmp_path / "a.csv").write_text("\n".join(["id,media,caption", *rows]))
    counts = build(clips, tmp_path / "out", tmp_path / "a.csv").clips
    files = [{int(sample.id) % 20 for sample in read_all(tmp_path / "out", split)} for split in counts]
    assert len(files) == 3 and sum(map(len, files)) == 20


def test_prompts_are_stored_and_follow_their_captions_into_a_translation(tmp_path):
    clip = Clip("a", "a.mp4", "val", {"en": ["...", "a dog"]}, prompts={"en": ["Why?", "What is it?"]})
    shard = write_shard(
        tmp_path, "val-00000", [(translated_clip(clip, {"...": "", "a dog": "ein Hund"}, "en", "de"), {})]
    )
    folder = ShardFolder.unfinished(tmp_path, VisualSpec.imported(1, 1))
    (stored,) = folder.clips_in(shard)
    assert (stored.split, stored.captions["de"]) == ("val", ["ein Hund"])
    assert stored.prompts == folder.read(shard, 0).prompts == clip.prompts | {"de": ["What is it?"]}
