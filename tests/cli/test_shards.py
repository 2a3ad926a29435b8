import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import reelcap
from reelcap.datasets.media.loading import load_frames
from reelcap.datasets.shards.previews import SIDE, preview_frames
from reelcap.datasets.shards.reader import ShardFolder

ROWS = """id,media,split,lang,start,end,caption
a,a.mp4,train,en,,,one two three
a,a.mp4,train,en,,,"One, two."
a,a.mp4,train,zh,,,一只狗在跑
copy,copy.mp4,test,en,,,one
b1,b.mp4,train,en,0,1,one two three four five six
b2,b.mp4,val,en,0.5,1.5,one
c1,c.mp4,train,en,0,0.7,one two three
c2,c.mp4,test,en,0.7,1.5,one
d,d.mp4,val,en,,,one
gone,gone.mp4,train,en,,,one
"""


@pytest.mark.parametrize("store", ["features", "frames"])
@pytest.mark.slow
def test_it_reports_what_was_stored(cli, clips, timm_encoder, tmp_path, monkeypatch, store):
    for name, number in {"a": 0, "copy": 0, "b": 1, "c": 2, "d": 3}.items():
        shutil.copy(clips / f"synthetic-train-000{number}.mp4", tmp_path / f"{name}.mp4")
    (tmp_path / "a.csv").write_text(ROWS)
    monkeypatch.chdir(tmp_path)
    reelcap.build_shards("a.csv", out="shards", encoder=timm_encoder, frames=2, store=store)
    found = json.loads(cli("shards", "inspect", "shards", "--json")[1].out)
    assert (found["clips"], found["skipped"]) == ({"train": 3, "val": 2, "test": 2}, {"gone": "file not found"})
    assert [list(row.values()) for row in found["captions"][:2]] == [
        ["train", "en", 3, 4, "word", 2, 3, 6, 6],
        ["train", "zh", 1, 1, "character", 5, 5, 5, 5],
    ]
    assert {row["cause"]: row["ids"] for row in found["overlaps"]} == {
        "the same pictures": {"train": ["a"], "test": ["copy"]},
        "the same file": {"train": ["b1"], "val": ["b2"]},
        "other parts of the same file": {"train": ["c1"], "test": ["c2"]},
    }
    manifest = json.loads(Path("shards/manifest.json").read_text())
    del manifest["overlaps"]  # as in format version 1
    Path("shards/manifest.json").write_text(json.dumps(manifest))
    assert json.loads(cli("shards", "inspect", "shards", "--json")[1].out)["overlaps"] == found["overlaps"]
    status, printed = cli("shards", "inspect", "shards")  # its own sheet may be replaced
    assert status == 0 and "a (train) and copy (test): the same pictures" in printed.out
    sheet = np.asarray(Image.open("contact-sheet.png")).astype(int)
    assert (np.ptp(sheet, axis=2) > 100).mean() > 0.005  # the shapes are the only colour


@pytest.mark.slow
def test_previews_show_their_own_clip_and_are_verified(clips, feature_shards, tmp_path):
    shards = ShardFolder(shutil.copytree(feature_shards, tmp_path / "shards"))
    encoder = shards.manifest.visual.encoder
    for clip, place in zip(shards.clips("train"), shards.positions("train"), strict=True):
        frames = load_frames(clips / clip.media, count=3, size=SIDE, crop_fraction=encoder.crop_fraction)
        assert np.abs(np.stack(preview_frames(shards.preview(*place))) - 1.0 * frames).mean() < 4
    (shards.path / "previews/val-00000.zip").write_bytes(b"")
    with pytest.raises(reelcap.ReelcapError, match=r"previews/val-00000\.zip"):
        reelcap.verify_shards(shards.path)


@pytest.mark.slow
def test_shards_without_previews_have_the_same_fingerprint_and_still_open(feature_shards, tmp_path):
    folder = shutil.copytree(feature_shards, tmp_path / "shards", ignore=shutil.ignore_patterns("previews"))
    manifest = json.loads((folder / "manifest.json").read_text())
    for shard in (shard for shards in manifest["splits"].values() for shard in shards):
        del shard["previews_sha256"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert reelcap.verify_shards(folder) == reelcap.verify_shards(feature_shards)
    assert reelcap.inspect_shards(folder, sheet=tmp_path / "a.png").overlaps == []


def test_every_row_is_kept_or_listed_with_its_reason(tmp_path, cli):
    for name, colour in {"v0": "red", "v1": "blue", "v3": "green"}.items():
        Image.new("RGB", (9, 9), colour).save(tmp_path / f"{name}.png")
    (tmp_path / "v2.bmp").write_bytes(b"broken")
    rows = ["v0,a", "v0,b", "v1,c", "v2,d", "v2,e", "v9,f", "v3,"]
    (tmp_path / "a.csv").write_text("\n".join(["which,words", *rows]))
    command = "shards", "build", tmp_path / "a.csv", "--out", (out := tmp_path / "out"), "--encoder", "tiny"
    command += "--columns", "media=which,caption=words"
    printed = cli(*command)[1].out
    assert "7 rows read: 3 kept, 4 left out" in printed and f"{out}/left-out.jsonl" in printed
    counts = json.loads(cli(*command, "--json")[1].out)["rows"]
    assert (counts["read"], counts["kept"], counts["left_out"], sum(counts["reasons"].values())) == (7, 3, 4, 4)
    assert {"unusable media": 2, "missing media": 1}.items() < counts["reasons"].items()
    listed = [json.loads(line) for line in (out / counts["file"]).read_text().splitlines()]
    assert sorted(row["place"].rpartition(" ")[2] for row in listed) == ["5", "6", "7", "8"]


def test_annotations_without_a_caption_build_nothing(tmp_path, cli):
    Image.new("RGB", (9, 9), "red").save(tmp_path / "a.png")
    (tmp_path / "a.jsonl").write_text('{"media": "a.png", "words": "a red card"}')
    status, _ = cli("shards", "build", tmp_path / "a.jsonl", "--out", tmp_path / "out", "--encoder", "tiny")
    assert "--columns" in str(status) and not (tmp_path / "out").exists()


def test_build_and_verify_print_json(cli, clips, tmp_path):
    options = "--media", clips, "--out", tmp_path, "--encoder", "tiny", "--frames", 1, "--json"
    built = json.loads(cli("shards", "build", clips / "captions.jsonl", *options)[1].out)
    assert built["clips"] == {"train": 23, "val": 5, "test": 6}
    assert json.loads(cli("shards", "verify", tmp_path, "--json")[1].out) == built
