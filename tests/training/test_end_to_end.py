"""Frames to encoder to language model, all in training."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import reelcap
from reelcap.datasets.media.augment import AugmentConfig, augment
from reelcap.training.run.model import trainable_model
from reelcap.training.tracking.events import StepEvent
from support import prepare, train_here

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("process_group", "language_models")]


@pytest.fixture(scope="module")
def frames(clips, timm_encoder, tmp_path_factory):
    out = tmp_path_factory.mktemp("pretrained frames")
    reelcap.build_shards(clips / "captions.jsonl", out=out, encoder=timm_encoder, frames=2, grid=2, store="frames")
    return out


def saved(out, step, file="weights"):
    return load_file(out / f"checkpoints/step-{step:09d}/{file}.safetensors")


def metric(events, stage, name="loss/total"):
    return [event.metrics[name] for event in events if isinstance(event, StepEvent) and event.stage == stage]


@pytest.mark.parametrize(
    "tuned",
    [
        {"encoder": "lora", "resampler": "whole", "language": "frozen"},
        {"encoder": "frozen", "resampler": "lora", "language": "whole"},
        {"encoder": "whole", "resampler": "frozen", "language": "lora"},
    ],
    ids=str,
)
def test_each_part_trains_as_it_is_told_at_its_own_rate(frames, tmp_path, tuned):
    scales = {"encoder": 0.1, "resampler": 1, "language": 0.5}
    overrides = {part: {"tune": tuning, "lr_scale": scales[part]} for part, tuning in tuned.items()}
    train_here(frames, tmp_path, overrides | {"xe.steps": 1, "xe.warmup": 0, "scst.steps": 0}, recipe="vlm-tiny")
    before, after = saved(tmp_path, 0), saved(tmp_path, 1)
    for part, tuning in tuned.items():
        own = (name for name in before if name.removeprefix("captioner.").startswith(part))
        moves = {name: move for name in own if (move := (after[name] - before[name]).abs().max().item())}
        assert {"lora_" in name for name in moves} == {"frozen": set(), "lora": {True}, "whole": {False}}[tuning]
        # Adam's first step is as long as the rate.
        assert not moves or max(moves.values()) == pytest.approx(3e-3 * scales[part], rel=0.01)
    assert not any("lora_" in name for name in load_file(tmp_path / "model/model.safetensors"))


def test_it_translates_with_pictures_and_serves_both_pivot_routes(paired_shards, paired_clips, tmp_path):
    pair = {"data.source_lang": "en", "data.lang": "de", "scst.steps": 0, "decode.beam": 1, "data.max_tokens": 64}
    long = {"xe.steps": 30, "xe.validate_every": 30, "language.tune": "whole", "xe.lr": 0.02}
    train_here(paired_shards, tmp_path / "guided", pair | {"scst.steps": 1, "data.mask_source": 0.5}, recipe="vlm-tiny")
    record = json.loads((paired_clips / "captions.jsonl").read_text().splitlines()[-1])
    source, media = record["pairs"][0]["en"], paired_clips / record["media"]
    stored = reelcap.evaluate(tmp_path / "guided/model", data=paired_shards, mask_source=0, meteor=False).captions
    assert reelcap.translate(tmp_path / "guided/model", source, media) == [stored[record["id"]]]

    train_here(paired_shards, tmp_path / "text", pair | long | {"model.frames": "none"}, recipe="vlm-tiny")
    train_here(paired_shards, tmp_path / "en", long | {"scst.steps": 0, "decode.beam": 1}, recipe="vlm-tiny")
    english = reelcap.caption(tmp_path / "en/model", media)
    serial = reelcap.caption(tmp_path / "en/model", media, translator=tmp_path / "text/model")
    assert serial == reelcap.translate(tmp_path / "text/model", english) != english

    records = map(json.loads, (paired_clips / "captions.jsonl").read_text().splitlines())
    ready = (json.dumps({"en": one["en"], "zh": "一只狗"}) + "\n" for record in records for one in record["pairs"])
    (tmp_path / "ready.jsonl").write_text("".join(ready))
    reelcap.translate_shards(paired_shards, translator=tmp_path / "ready.jsonl", lang="zh", out=tmp_path / "pseudo")
    train_here(
        tmp_path / "pseudo",
        tmp_path / "zh",
        long | {"data.lang": "zh", "scst.steps": 0, "xe.steps": 60, "xe.validate_every": 60},
        recipe="vlm-tiny",
    )
    assert reelcap.caption(tmp_path / "zh/model", media) == ["一只狗"]


def test_a_folder_is_fine_tuned_and_resumed_with_no_download(paired_shards, tmp_path, monkeypatch):
    train_here(paired_shards, tmp_path / "en", {"scst.steps": 0}, recipe="vlm-tiny")
    monkeypatch.setattr("reelcap.models.pretrained.processor.cached_language_model", None)
    monkeypatch.setattr("reelcap.models.vlm.cached_language_model", None)
    assert prepare(paired_shards, tmp_path / "en", {"scst.steps": 0}, "vlm-tiny").train_state().step == 6
    overrides = {
        "start_from": str(tmp_path / "en/model"),
        "data.lang": "de",
        "xe.steps": 0,
        "scst.kl": 1,
        "scst.reward": "support:by_length",
        "scst.lr": 0.01,
    }
    drift = metric(train_here(paired_shards, tmp_path / "de", overrides, recipe="finetune"), "scst", "samples/kl")
    assert abs(drift[0]) < 1e-4 < abs(drift[-1])
    old, new = (load_file(tmp_path / name / "model.safetensors") for name in ("en/model", "de/stages/start"))
    torch.testing.assert_close(new, old)


@pytest.mark.parametrize("recipe", ["best", "best-small", "vlm-small"])
def test_the_recommended_recipes_take_steps_in_both_stages(frames, siglip_shards, tmp_path, recipe):
    data = frames if recipe == "best" else siglip_shards
    overrides = {"xe.steps": 3, "scst.steps": 1, "decode.samples": 2, "data.max_tokens": 12}
    events = train_here(data, tmp_path, overrides, recipe=recipe)
    assert np.isfinite([*metric(events, "xe"), *metric(events, "scst")]).tolist() == [True] * 4
    assert reelcap.evaluate(tmp_path / "model", data=data, meteor=False).scores.length > 0


def test_augmentation_treats_a_clips_frames_alike():
    frame = np.random.default_rng(0).integers(256, size=(24, 40, 3), dtype=np.uint8)
    clip = np.stack([frame, 255 - frame, frame])
    for config in (AugmentConfig(crop=0.3), AugmentConfig(colour=0.4), AugmentConfig(flip=True)):
        changed = [augment(clip, config, np.random.default_rng(seed)) for seed in range(8)]
        assert all(own.shape == clip.shape and np.array_equal(own[0], own[2]) for own in changed)
        assert len({own.tobytes() for own in changed}) == (2 if config.flip else 8)
    assert np.array_equal(augment(clip, AugmentConfig(), np.random.default_rng(0)), clip)


def test_augmentation_reaches_training(frame_shards, tmp_path):
    def first_loss(name, overrides):
        return metric(train_here(frame_shards, tmp_path / name, overrides | {"xe.steps": 1, "scst.steps": 0}), "xe")

    assert first_loss("plain", {}) != first_loss("cropped", {"augment.crop": 0.3})


EXAMPLE = Path(__file__).parents[2] / "docs/example"


def test_a_folder_imports_its_module_only_when_trusted(feature_shards, clips, tmp_path, monkeypatch):
    monkeypatch.chdir(EXAMPLE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    events = train_here(feature_shards, tmp_path, recipe="recipe.yaml")
    assert min(metric(events, "scst", "reward/my_captioner.brevity")) < 0
    expected = reelcap.caption(tmp_path / "model", clips / "synthetic-val-0000.mp4")
    del sys.modules["my_captioner"]
    with pytest.raises(reelcap.ReelcapError, match="set REELCAP_IMPORT=my_captioner"):
        reelcap.CaptionModel(tmp_path / "model")
    assert "my_captioner" not in sys.modules
    monkeypatch.setenv("REELCAP_IMPORT", "other,my_captioner")
    assert reelcap.caption(tmp_path / "model", clips / "synthetic-val-0000.mp4") == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.name": "nowhere:Model"}, "cannot import nowhere:Model"),
        ({"model.name": "json:loads"}, "not a subclass"),
        ({"scst.reward": "json:nothing"}, "cannot import json:nothing"),
        ({"scst.reward": "json:loads"}, "cannot be a reward"),
        ({"scst.reward": "builtins:print"}, "cannot be a reward|gave nan"),
        ({"scst.reward": "statistics:NormalDist"}, "cannot be a reward"),
        ({"scst.reward": "re:sub"}, "raised TypeError.*line"),
        ({"data.tokenizer": "word"}, "leave out data.tokenizer"),
        ({"model.frames": "none"}, "can only translate"),
        ({"language.tune": "frozen", "resampler.tune": "frozen"}, "every part is frozen"),
    ],
)
def test_a_mistake_is_explained(feature_shards, tmp_path, overrides, message):
    with pytest.raises(reelcap.ReelcapError, match=message):
        train_here(feature_shards, tmp_path, overrides | {"xe.steps": 0}, recipe="vlm-tiny")


def test_a_new_encoder_trains_beside_frozen_parts(frame_shards, tmp_path):
    frozen = {"language.tune": "frozen", "resampler.tune": "frozen"}
    policy = trainable_model(prepare(frame_shards, tmp_path, frozen, "vlm-tiny")).policy
    assert {name.split(".")[0] for name, weight in policy.named_parameters() if weight.requires_grad} == {"encoder"}
