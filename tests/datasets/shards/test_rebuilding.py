"""Building again into a folder gives what a new folder would hold, and loses no last copy. The media are synthetic."""

import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import reelcap
from reelcap import ReelcapError
from reelcap.datasets.annotations import merge
from reelcap.datasets.shards import inputs as inputs_module
from reelcap.datasets.shards import writer
from reelcap.datasets.shards.reader import ShardFolder

RELEASED = Path(__file__).parents[2] / "released/format-1"
NAMES = [f"v{number}" for number in range(6)]


def save(folder, kind, seed=0, names=NAMES):
    """Write a file for each name, all with one time, and return the option that names them."""
    folder.mkdir(exist_ok=True)
    for name in names:
        values = np.random.default_rng([seed, int(name[1:])]).integers(0, 256, (4, 12), np.uint8)
        file = folder / f"{name}.{'npy' if kind == 'features' else 'bmp'}"
        np.save(file, values) if kind == "features" else Image.fromarray(values).resize((40, 40)).save(file)
        os.utime(file, (1e9, 1e9))
    return {"features": folder} if kind == "features" else {"media": folder, "encoder": "tiny"}


def build(folder, options, names=NAMES, caption="a card", out="shards"):
    rows = [f"{name},{caption if name == 'v1' else 'a card'},{'val' if name == 'v0' else 'train'}\n" for name in names]
    (folder / "a.csv").write_text("media,caption,split\n" + "".join(rows))
    return reelcap.build_shards(folder / "a.csv", out=folder / out, clips_per_shard=2, **options)


def stored(folder):
    shards = ShardFolder(folder)
    places = [place for split in shards.manifest.splits for place in shards.positions(split)]
    return {shards.read(*place).id: shards.members(*place) for place in places}


def files(folder):
    """All but the bookkeeping."""
    found = (file for file in folder.rglob("*") if file.is_file() and "receipts" not in file.parts)
    return {str(file.relative_to(folder)): file.read_bytes() for file in found}


@pytest.mark.parametrize("kind", ["features", "media"])
@pytest.mark.parametrize("seed", [0, 1])
def test_other_files_that_lack_one_clip_leave_none_of_the_old(tmp_path, kind, seed):
    build(tmp_path, save(tmp_path / "old", kind))
    new = save(tmp_path / "new", kind, seed, NAMES[:-1])
    assert list(build(tmp_path, new).skipped) == ["v5"]
    build(tmp_path, new, out="fresh")
    assert files(tmp_path / "shards") == files(tmp_path / "fresh")


def test_features_that_are_extracted_again_in_place_leave_none_of_the_old(tmp_path):
    build(tmp_path, save(tmp_path / "f", "features"))
    (tmp_path / "f/v5.npy").unlink()
    again = save(tmp_path / "f", "features", 1, NAMES[:-1])
    assert build(tmp_path, again) == build(tmp_path, again, out="fresh")


def test_a_changed_file_is_read_again_beside_one_that_has_gone(tmp_path):
    build(tmp_path, options := save(tmp_path / "m", "media"))
    before = stored(tmp_path / "shards")
    for name in NAMES[2:]:
        (tmp_path / f"m/{name}.bmp").unlink()
    save(tmp_path / "m", "media", 1, ["v1"])  # of the same size and time
    build(tmp_path, options), build(tmp_path, options, out="fresh")
    assert stored(tmp_path / "shards") == before | stored(tmp_path / "fresh") != before


def test_last_copies_survive_a_move_and_are_not_traded_for_other_media(tmp_path):
    before = build(tmp_path, save(tmp_path / "old", "media"))
    shutil.rmtree(tmp_path / "old")
    with pytest.raises(ReelcapError, match="lacks 1 clips, such as v5, whose last copy"):
        build(tmp_path, save(tmp_path / "other", "media", 1, NAMES[:-1]))
    assert build(tmp_path, save(tmp_path / "moved", "media", 0, NAMES[:2])) == before


def test_a_corrected_caption_and_an_added_clip_encode_only_that_clip(tmp_path, timm_encoder, monkeypatch):
    options = save(tmp_path / "m", "media") | {"encoder": timm_encoder}
    build(tmp_path, options, NAMES[:-1])
    before, opened, media_file = stored(tmp_path / "shards"), set(), inputs_module.media_file
    monkeypatch.setattr(inputs_module, "media_file", lambda folder, name: opened.add(name) or media_file(folder, name))
    build(tmp_path, options, caption="a better caption")
    shards = ShardFolder(tmp_path / "shards")
    assert opened == {"v5"} and before.items() < stored(shards.path).items()
    assert shards.captions("train", "en")["v1"] == ["a better caption"]
    build(tmp_path, options, caption="a better caption", out="fresh")
    previews = [{n: data for n, data in files(tmp_path / out).items() if ".zip" in n} for out in ("shards", "fresh")]
    assert previews[0] == previews[1] != {}


def test_fewer_rows_leave_no_stale_shard_and_the_users_files_stay(tmp_path):
    build(tmp_path, options := save(tmp_path / "f", "features"))
    mine = {"train-00007.tar": b"mine", "captions/notes.txt": b"mine"}
    for name, content in mine.items():
        (tmp_path / "shards" / name).write_bytes(content)
    build(tmp_path, options, NAMES[1:3]), build(tmp_path, options, NAMES[1:3], out="fresh")
    assert files(tmp_path / "shards") == files(tmp_path / "fresh") | mine
    (tmp_path / "shards/val-00000.tar").write_bytes(b"mine")
    with pytest.raises(ReelcapError, match=r"already holds val-00000\.tar"):
        build(tmp_path, options)
    with pytest.raises(ReelcapError, match="pass the old annotations too"):
        build(tmp_path, options, NAMES[4:])


@pytest.mark.slow
def test_a_kill_during_a_rebuild_loses_no_last_copy(tmp_path, monkeypatch):
    options, names = save(tmp_path / "f", "features"), NAMES[:4]
    build(tmp_path, options, names[:3], out="before")
    build(tmp_path, options, names, "another", out="fresh")
    for name in names[:3]:
        (tmp_path / f"f/{name}.npy").unlink()
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(writer, "DECODE_THREADS", 1)
    for fatal in count(step=3):
        out, changes = shutil.copytree(tmp_path / "before", tmp_path / str(fatal)), count()

        def dying(change, changes=changes, fatal=fatal):
            def call(path, *rest, **options):
                if next(changes) >= fatal:
                    raise KeyboardInterrupt
                return change(path, *rest, **options)

            return call

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying(Path.replace))
            patch.setattr(Path, "unlink", dying(Path.unlink))
            try:
                build(tmp_path, options, names, "another", out=out.name)
                break
            except KeyboardInterrupt:
                pass
        if (out / "manifest.json").exists():  # then it is whole, and old or new
            assert reelcap.verify_shards(out) in [reelcap.verify_shards(tmp_path / one) for one in ("before", "fresh")]
        build(tmp_path, options, names, "another", out=out.name)
        assert files(out) == files(tmp_path / "fresh")
    assert fatal > 20


def test_captions_can_be_corrected_when_all_the_media_have_gone(tmp_path):
    build(tmp_path, options := save(tmp_path / "m", "media"))
    fresh = build(tmp_path, options, caption="another", out="fresh")
    shutil.rmtree(tmp_path / "m")
    assert build(tmp_path, options, caption="another") == fresh


def test_the_same_command_keeps_the_fingerprint_of_format_1_though_a_file_has_gone(tmp_path):
    inputs = shutil.copytree(RELEASED / "inputs", tmp_path / "inputs")
    out = shutil.copytree(RELEASED / "frame-shards", tmp_path / "shards")
    (inputs / "synthetic-03.mp4").unlink()
    for _ in range(2):
        again = reelcap.build_shards(inputs / "media.jsonl", out=out, encoder="tiny", frames=2)
        assert again.fingerprint == reelcap.verify_shards(RELEASED / "frame-shards").fingerprint


def test_other_features_leave_none_of_the_old_in_a_folder_of_format_1(tmp_path):
    out, new = shutil.copytree(RELEASED / "feature-shards", tmp_path / "shards"), tmp_path / "new"
    new.mkdir()
    for file in sorted((RELEASED / "inputs/features").iterdir())[1:]:
        np.save(new / file.name, np.load(file) + 1)
    summary = reelcap.build_shards(RELEASED / "inputs/features.jsonl", features=new, out=out)
    assert list(summary.skipped) == ["synthetic-00"]
    reelcap.build_shards(RELEASED / "inputs/features.jsonl", features=new, out=tmp_path / "fresh")
    assert stored(out) == stored(tmp_path / "fresh")


def test_the_same_features_that_lack_one_clip_keep_it_in_a_folder_of_format_1(tmp_path):
    features = shutil.copytree(RELEASED / "inputs/features", tmp_path / "features")
    out = shutil.copytree(RELEASED / "feature-shards", tmp_path / "shards")
    (features / "synthetic-00.npy").unlink()
    assert not reelcap.build_shards(RELEASED / "inputs/features.jsonl", features=features, out=out).skipped
    assert stored(out) == stored(RELEASED / "feature-shards")


def test_other_media_that_lack_one_clip_are_refused_by_a_folder_of_format_1(tmp_path):
    inputs = shutil.copytree(RELEASED / "inputs", tmp_path / "inputs")
    out = shutil.copytree(RELEASED / "frame-shards", tmp_path / "shards")
    (inputs / "synthetic-03.mp4").unlink()
    for seed, file in enumerate(sorted(inputs.glob("*.png"))):  # six of the eleven that are left
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (4, 12), np.uint8)).resize((48, 48)).save(file)
    with pytest.raises(ReelcapError, match=r"holds other files .* such as synthetic-03"):
        reelcap.build_shards(inputs / "media.jsonl", out=out, encoder="tiny", frames=2)
    assert stored(out) == stored(RELEASED / "frame-shards")


def test_repairing_a_folder_of_format_1_keeps_its_fingerprint(tmp_path):
    out = shutil.copytree(RELEASED / "feature-shards", tmp_path / "shards")
    for name in ("tokenizer.english.model", "val-00000.tar", "captions/train-00000.jsonl"):
        (out / name).unlink()
    reelcap.build_shards(RELEASED / "inputs/features.jsonl", features=RELEASED / "inputs/features", out=out)
    assert reelcap.verify_shards(out).fingerprint == reelcap.verify_shards(RELEASED / "feature-shards").fingerprint


@pytest.mark.parametrize("spoil", ["empty", "garbage", "link"])
def test_a_file_that_can_no_longer_be_read_keeps_its_stored_clip(tmp_path, spoil):
    before = build(tmp_path, options := save(tmp_path / "m", "media"))
    (file := tmp_path / "m/v2.bmp").unlink()
    file.symlink_to(tmp_path / "drive") if spoil == "link" else file.write_bytes(b"" if spoil == "empty" else b"x" * 99)
    assert build(tmp_path, options) == before


@pytest.mark.parametrize("left", ["link", "mount point"])
def test_captions_that_vanish_with_their_drive_cost_no_clip(tmp_path, left):
    data, drive = tmp_path / "data", tmp_path / "data/drive"
    for folder, names in (data, NAMES[:4]), (drive, NAMES[4:]):
        save(folder, "media", names=names)
        for name in names:
            (folder / f"{name}.txt").write_text("a card")
    before = reelcap.build_shards(data, out=tmp_path / "shards", encoder="tiny")
    shutil.rmtree(drive)
    drive.symlink_to(tmp_path / "unmounted") if left == "link" else drive.mkdir()
    with pytest.raises(ReelcapError, match=r"last copy of 2 clips.*mount its drive"):
        reelcap.build_shards(data, out=tmp_path / "shards", encoder="tiny")
    assert reelcap.verify_shards(tmp_path / "shards") == before
    drive.unlink() if left == "link" else drive.rmdir()
    assert reelcap.build_shards(data, out=tmp_path / "shards", encoder="tiny").rows.kept == 4


def test_a_slip_in_the_annotations_costs_no_last_copy(tmp_path):
    before = build(tmp_path, options := save(tmp_path / "m", "media"))
    shutil.rmtree(tmp_path / "m")
    (table := tmp_path / "a.csv").write_text(table.read_text().replace("v3,a card,train", "v3,a card,trian"))
    with pytest.raises(ReelcapError, match="such as v3, whose file has gone and whose row is malformed"):
        reelcap.build_shards(table, out=tmp_path / "shards", **options)
    with pytest.raises(ReelcapError, match=r"last copy of 4 clips.*pass their annotations too"):
        build(tmp_path, options, NAMES[:2])
    assert reelcap.verify_shards(tmp_path / "shards") == before
    assert build(tmp_path, options, NAMES[:-1]).rows.kept == 5


def test_a_rebuild_deletes_only_its_own_files_where_it_stages(tmp_path):
    build(tmp_path, options := save(tmp_path / "f", "features"))
    (staging := tmp_path / "shards/receipts/next/captions").mkdir(parents=True)
    for name in ("notes.txt", "../mine.tar", "train-00009.jsonl", "../.val-00003.tar.partial"):
        (staging / name).write_text("text")
    build(tmp_path, options, caption="another")
    assert {path.name for path in staging.parent.rglob("*")} == {"captions", "notes.txt", "mine.tar"}


@pytest.mark.parametrize("spelling", ["./{}", "sub\\..\\{}"])
def test_paths_stay_spelled_as_format_1_stored_them_until_the_text_changes(tmp_path, spelling, monkeypatch):
    options, names = save(tmp_path / "m", "media"), [spelling.format(name) for name in (*NAMES, "v9")]
    (tmp_path / "m/sub").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(merge, "canonical_path", str)  # format 1 kept them as written
        before = build(tmp_path, options, names)
    assert set(stored(tmp_path / "shards")) == set(names[:-1])
    assert build(tmp_path, options, names) == build(tmp_path, options, names) == before
    build(tmp_path, options, names[1:])
    assert set(stored(tmp_path / "shards")) == set(NAMES[1:])
