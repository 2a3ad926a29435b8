"""Shards with regions and motion, and the same streams from raw files."""

import json
import shutil

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import reelcap
from reelcap import ReelcapError
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.writer import write_shard
from reelcap.inference.media_reader import MediaReader
from reelcap.models.precision import best_device
from support import train_here


def samples(folder, split="train"):
    shards = ShardFolder(folder)
    return {sample.id: sample.streams for sample in (shards.read(*place) for place in shards.positions(split))}


@pytest.fixture(scope="module")
def build(tmp_path_factory, timm_encoder):
    """Builds from a clip, its reverse and a still, with an r3d_18 that is cut down to its stem."""
    from torchvision.models.video import resnet

    media = tmp_path_factory.mktemp("media")
    pictures = [Image.new("RGB", (64, 48)) for _ in range(18)]
    for at, picture in enumerate(pictures):
        picture.paste((255, 14 * at, 0), (2 * at, 10, 2 * at + 20, 40))
    for name, (first, *rest) in {"forward": pictures, "reverse": pictures[::-1], "still": pictures[:1]}.items():
        first.save(media / f"{name}.png", save_all=True, append_images=rest, duration=40)
    (media / "a.csv").write_text("media,caption,split\nforward,a,train\nreverse,b,train\nstill,c,train")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resnet.VideoResNet, "_make_layer", lambda *args, **options: torch.nn.Identity())
        torch.manual_seed(0)
        torch.save(torchvision.models.video.r3d_18().state_dict(), media / "r3d.pth")

        def build(out, **options):
            streams = {"encoder": timm_encoder, "grid": 2, "motion": "r3d_18", "motion_weights": media / "r3d.pth"}
            return reelcap.build_shards(media / "a.csv", media=media, out=out, frames=2, **streams | options)

        build.media = media
        yield build


@pytest.fixture(scope="module")
def motion_shards(build, tmp_path_factory):
    build(out := tmp_path_factory.mktemp("motion"))
    return out


def test_every_stream_has_a_row_for_each_frame(motion_shards):
    visual = ShardFolder(motion_shards).manifest.visual
    assert visual.describe().endswith("--grid 2 --motion r3d_18")
    assert visual.streams.keys() == {"appearance", "classes", "regions", "motion"}
    for clip, streams in samples(motion_shards).items():
        rows = 1 if clip == "still" else 2
        shapes = {name: (rows, width) for name, width in visual.streams.items()}
        assert {name: stream.shape for name, stream in streams.items()} == shapes | {
            "regions": (rows, 4, visual.streams["regions"])
        }


def test_reversing_a_clip_changes_its_motion_but_not_its_appearance(motion_shards):
    forward, reverse = (samples(motion_shards)[clip] for clip in ("forward", "reverse"))
    np.testing.assert_allclose(forward["appearance"], reverse["appearance"][::-1], rtol=1e-3, atol=1e-3)
    assert np.abs(forward["motion"][:, None] - reverse["motion"]).max(2).min() > 0.002


def test_a_raw_file_equals_its_stored_sample(build, motion_shards, clips, frame_shards):
    for shards, path in ((motion_shards, f"{build.media}/{{}}.png"), (frame_shards, f"{clips}/{{}}.mp4")):
        stored = samples(shards)
        reader = MediaReader(ShardFolder(shards).manifest.visual, shards, best_device())
        for clip, streams in zip(stored, reader.read(clips / path.format(clip) for clip in stored), strict=True):
            torch.testing.assert_close(streams, stored[clip], atol=2e-3, rtol=1e-2)  # batches round differently


@pytest.mark.slow
def test_a_model_folder_carries_the_motion_network_to_raw_files(build, process_group, tmp_path):
    build(shards := tmp_path / "shards")
    overrides = {"xe.steps": 60, "xe.batch_clips": 3, "xe.validate_every": 60, "scst.steps": 0, "model.dropout": 0}
    train_here(shards, tmp_path / "run", overrides)
    stored = reelcap.evaluate(tmp_path / "run/model", data=shards, split="train", meteor=False).captions
    shutil.rmtree(shards)
    assert (tmp_path / "run/model/motion.safetensors").exists()
    raw = reelcap.caption(tmp_path / "run/model", [build.media / f"{clip}.png" for clip in stored])
    assert raw == list(stored.values()) and len(set(raw)) > 1


def test_damaged_motion_weights_are_named_and_repaired(build, motion_shards, tmp_path):
    folder = shutil.copytree(motion_shards, tmp_path / "shards")
    (folder / "motion.safetensors").write_bytes(b"")
    for check in (ShardFolder(folder).verify, ShardFolder(folder).encoder_weights):
        with pytest.raises(ReelcapError, match=r"motion\.safetensors"):
            check()
    assert build(folder) == reelcap.verify_shards(folder) == reelcap.verify_shards(motion_shards)


def test_other_streams_or_weights_need_another_folder(build, motion_shards, tmp_path):
    with pytest.raises(ReelcapError, match=r"built with .* --grid 2 --motion r3d_18"):
        build(motion_shards, motion=None, motion_weights=None)
    torch.save(torchvision.models.video.r3d_18().state_dict(), tmp_path / "other.pth")
    with pytest.raises(ReelcapError, match="built with other weights"):
        build(motion_shards, motion_weights=tmp_path / "other.pth")
    reelcap.verify_shards(motion_shards)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": -1}, "--grid is between"),
        ({"grid": 9}, "--grid is at most 5"),
        ({"store": "frames"}, "use --store features"),
        ({"encoder": "tiny"}, "need a pretrained --encoder"),
        ({"motion": None}, "needs --motion"),
        ({"motion_weights": "absent.pth"}, "absent.pth is not a file"),
        ({"encoder": "some/model", "encoder_weights": "a.pth"}, "is for a timm model"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(build, tmp_path, options, message):
    with pytest.raises(ReelcapError, match=message):
        build(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("written", [{}, {"grid": 0}])
def test_a_folder_keeps_the_fields_and_so_the_fingerprint_that_it_was_built_with(
    clips, feature_shards, timm_encoder, tmp_path, written
):
    folder = shutil.copytree(feature_shards, tmp_path / "shards")
    for file in (folder / "build.json", folder / "manifest.json"):
        fields = json.loads(file.read_text())
        assert list(fields["visual"]) == ["encoder", "frames", "store"]
        assert list(fields["visual"]["encoder"])[-2:] == ["streams", "weights_sha256"]
        fields["visual"]["encoder"] |= written
        file.write_text(json.dumps(fields))
    before = ShardFolder(folder).manifest
    assert before.visual == ShardFolder(feature_shards).manifest.visual
    assert before.visual.model_dump(mode="json") == fields["visual"]
    options = {"encoder": timm_encoder, "frames": 3, "clips_per_shard": 10}
    again = reelcap.build_shards(clips / "captions.jsonl", media=clips, out=folder, **options)
    assert again.fingerprint == before.fingerprint()


def test_a_shard_written_from_its_members_is_the_same_shard(feature_shards, tmp_path):
    shards = ShardFolder(feature_shards)
    (shard,) = shards.shards("val")
    members = (shards.members(*place) for place in shards.positions("val"))
    assert write_shard(tmp_path, shard.name, zip(shards.clips("val"), members, strict=True)) == shard.model_copy(
        update={"previews_sha256": None}
    )
