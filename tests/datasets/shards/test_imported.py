import os
import pickle

import h5py
import numpy as np
import pytest

import reelcap
from reelcap.datasets.media.features import join_features, read_feature_file
from reelcap.datasets.shards.inputs import ImportedFeatures
from reelcap.datasets.shards.reader import ShardFolder
from support import train_here

FEATURES = {f"v{n}.x": np.random.default_rng(n).normal(size=(2 + n % 5, 12)).astype(np.float32) for n in range(20)}


def save(kind, folder, features=FEATURES):
    folder.mkdir()
    if kind == "one.npz":
        np.savez(folder / kind, **features)
    elif kind.endswith(".h5"):
        with h5py.File(folder / kind, "w") as file:
            for name, rows in features.items():
                file[f"{name}/c3d_features" if kind == "groups.h5" else f"{name}.mp4"] = rows
    else:
        for name, rows in features.items():
            if kind == ".npz":
                np.savez_compressed(folder / f"{name}.npz", feat=rows[:, None], boxes=rows[:1])
            else:
                np.save(folder / f"{name}{kind}", rows)
        return folder
    return folder / kind


def build(folder, *features, **options):
    (folder / "a.csv").write_text("media,caption\n" + "".join(f"{name}.mp4,clip {name}\n" for name in FEATURES))
    summary = reelcap.build_shards(folder / "a.csv", features=features, out=folder / "shards", quiet=True, **options)
    shards = ShardFolder(folder / "shards")
    samples = [sample for split in summary.clips for sample in shards.read_many(shards.positions(split))]
    return summary, {sample.id.removesuffix(".mp4"): sample.streams["appearance"] for sample in samples}


@pytest.mark.parametrize("kind", [".npy", ".avi.npy", ".npz", "one.npz", "flat.h5", "groups.h5"])
def test_every_layout_is_stored_as_it_is(tmp_path, kind):
    path = save(kind, tmp_path / "f")
    np.testing.assert_equal(
        build(tmp_path, path)[1], {name: rows.astype(np.float16) for name, rows in FEATURES.items()}
    )
    source = ImportedFeatures([path])
    clip = next(ShardFolder(tmp_path / "shards").clips("val"))
    assert (
        source.file_state(clip) == pickle.loads(pickle.dumps(source)).file_state(clip) is not None
    )  # as it goes to an actor


def test_two_kinds_are_joined_and_rows_are_sampled(tmp_path):
    pooled = save("one.npz", tmp_path / "motion", {name: np.arange(3) for name in FEATURES})
    stored = build(tmp_path, save(".npy", tmp_path / "f"), pooled, frames=3)[1]
    np.testing.assert_equal(
        stored["v4.x"], np.hstack([FEATURES["v4.x"][[1, 3, 5]], [[0, 1, 2]] * 3]).astype(np.float16)
    )
    assert stored["v0.x"].shape == (2, 15)


@pytest.mark.parametrize("lengths", [range(2, 22), range(20, 40), [5] * 20])
def test_features_saved_as_width_by_frames_are_turned_or_asked_about(tmp_path, lengths):
    rng = np.random.default_rng(0)
    right = {name: rng.normal(size=(n, 12)).astype(np.float16) for name, n in zip(FEATURES, lengths, strict=True)}
    path, options = save(".npy", tmp_path / "f", {name: rows.T for name, rows in right.items()}), {}
    if len(set(lengths)) == 1:
        with pytest.raises(reelcap.ReelcapError, match=r"\[12, 5\]: pass --feature-axes width,frames"):
            build(tmp_path, path)
        options = {"feature_axes": "width,frames"}
    np.testing.assert_equal(build(tmp_path, path, **options)[1], right)
    saved = read_feature_file(path / "v0.x.npy")  # as `caption` reads it
    np.testing.assert_equal(join_features([saved], 512, 12, path), right["v0.x"])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("kind", [".npy", "one.npz"])
def test_odd_arrays_are_skipped_with_their_reason_and_never_unpickled(tmp_path, kind):
    odd = {
        "v0.x": (np.ones((3, 5)), "5 wide, not 12"),
        "v1.x": (np.full((3, 12), 1e6), "beyond"),
        "v2.x": (np.ones((2, 3, 12)), "expected numbers, [frames, width]"),
        "v3.x": (np.ones((0, 12)), "expected numbers"),
        "v4.x": (np.array([Trap(tmp_path / "ran")]), "something else than arrays"),
    }
    features = FEATURES | {name: rows for name, (rows, _) in odd.items()}
    del features["v5.x"]
    skipped = build(tmp_path, save(kind, tmp_path / "f", features))[0].skipped
    assert "no features in" in skipped.pop("v5.x.mp4") and len(skipped) == len(odd)
    assert all(reason in skipped[f"{name}.mp4"] for name, (_, reason) in odd.items())
    assert not (tmp_path / "ran").exists()


def test_features_that_cannot_be_told_apart_are_refused(tmp_path):
    np.save(tmp_path / "all.npy", np.ones((20, 12)))
    with pytest.raises(reelcap.ReelcapError, match="does not say which features are whose"):
        build(tmp_path, tmp_path / "all.npy")
    save(".npy", tmp_path / "f")
    (tmp_path / "b.csv").write_text("id,media,caption\nv1.x,v2.x.mp4,a dog\n")
    with pytest.raises(reelcap.ReelcapError, match=r"could be .*v1\.x\.npy or .*v2\.x\.npy"):
        reelcap.build_shards(tmp_path / "b.csv", features=tmp_path / "f", out=tmp_path / "shards")
    cut = save("flat.h5", tmp_path / "g")
    cut.write_bytes(cut.read_bytes()[:3000])
    with pytest.raises(reelcap.ReelcapError, match=r"flat\.h5: cannot read features"):
        build(tmp_path, cut)


@pytest.mark.slow
def test_a_model_of_imported_features_captions_feature_files(clips, process_group, tmp_path):
    folder = save(".npy", tmp_path / "f")
    build(tmp_path, folder)
    train_here(tmp_path / "shards", tmp_path / "run", {"scst.steps": 0, "xe.steps": 30, "xe.validate_every": 30})
    scored = reelcap.evaluate(tmp_path / "run/model", data=tmp_path / "shards", split="train", meteor=False).captions
    model = reelcap.CaptionModel(tmp_path / "run/model")
    described = {one.media: one.caption for one in model.describe(folder)}
    assert scored == {name: described[f"{folder}/{name.removesuffix('.mp4')}.npy"] for name in scored}
    with pytest.raises(reelcap.ReelcapError, match="trained on imported features"):
        model.caption(clips / "synthetic-test-0000.mp4")
