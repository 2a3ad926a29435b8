import json
import shutil

import numpy as np
import pytest
from PIL import Image

import reelcap
from reelcap.datasets.shards.folds import Folds, deal
from reelcap.datasets.shards.reader import ShardFolder


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Ten sources of two pictures. The first is a resized copy; the rest are named as parts of one video."""
    folder, rng, rows = tmp_path_factory.mktemp("sources"), np.random.default_rng(0), []
    for source in range(10):
        pictures = [Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((96, 96)) for _ in "ab"]
        names = [f"film{source}-Scene-00{part}.png" for part in (1, 2)]
        if not source:
            pictures[1], names = pictures[0].resize((80, 80)), ["original.png", "copy.png"]
        for picture, name, split in zip(pictures, names, ["train", "val" if source % 2 else "test"], strict=True):
            picture.save(folder / name)
            rows.append({"id": f"{source}-{split}", "media": name, "caption": f"word{source} {name}", "split": split})
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    reelcap.build_shards(folder / "rows.jsonl", media=folder, out=folder / "shards", encoder="tiny", frames=1)
    return ShardFolder(folder / "shards")


@pytest.mark.parametrize("count", [2, 3, 5])
def test_every_clip_is_tested_once_and_no_source_is_divided(shards, count):
    folds, tested = Folds(shards, count, ["train", "val", "test"]), []
    for fold in range(count):
        clips = folds.clips(fold)
        assert len({clip.id for clip in clips}) == 20 and {clip.split for clip in clips} == {"train", "val", "test"}
        assert len({(clip.id[0], clip.split) for clip in clips}) == 10
        tested += [clip.id for clip in clips if clip.split == "test"]
    assert len(tested) == len(set(tested)) == 20


def test_a_fold_validates_though_every_source_is_over_a_tenth(shards, monkeypatch):
    def in_fours(_, clips):
        return [clips[start : start + 4] for start in range(0, 20, 4)]

    monkeypatch.setattr("reelcap.datasets.shards.folds._sources", in_fours)
    splits = [clip.split for clip in Folds(shards, 2, ["train", "val", "test"]).clips(0)]
    assert [splits.count(split) for split in ("train", "val", "test")] == [4, 4, 12]


def test_inner_folds_leave_out_the_test_split(shards):
    ids = {clip.id for clip in Folds(shards, 2, ["train", "val"]).clips(0)}
    assert len(ids) == 15 and not any("test" in name for name in ids)


def test_a_fold_holds_the_same_samples_and_a_tokenizer_of_its_own_training_clips(shards, tmp_path):
    def samples(folder):
        splits = folder.manifest.splits
        positions = [at for split in splits for at in folder.positions(split)]
        return {folder.clip(*at).id: (folder.members(*at), folder.preview(*at)) for at in positions}

    fold = Folds(shards, 2, ["train", "val", "test"]).write(0, tmp_path)
    fold.verify()
    assert samples(fold) == samples(shards)
    words = {split: f"word{next(fold.clips(split)).id[0]}" for split in ("train", "test")}
    assert len(fold.tokenizer("en").tokens(words["train"])) == 1 < len(fold.tokenizer("en").tokens(words["test"]))
    with pytest.raises(reelcap.ReelcapError, match="another --folds"):
        Folds(shards, 3, ["train", "val", "test"]).write(0, tmp_path)


def test_too_few_or_unknown_sources_are_refused(shards, tmp_path):
    with pytest.raises(reelcap.ReelcapError, match=r"6 folds need 12 source videos, and .* has 10"):
        Folds(shards, 6, ["train", "val", "test"])
    bare = shutil.copytree(shards.path, tmp_path / "bare", ignore=shutil.ignore_patterns("receipts"))
    with pytest.raises(reelcap.ReelcapError, match="does not record which clips share a source"):
        Folds(ShardFolder(bare), 2, ["train"])


def test_folds_are_as_even_as_the_sources_allow():
    sizes = [1, 1, 5, 1, 2, 3, 1, 1]
    assert np.bincount(deal(sizes, 3), sizes).tolist() == [5, 5, 5]
