"""Training on a GPU, with DeepSpeed and NCCL, against a CPU. DeepSpeed keeps one device, so each run has a process."""

import math

import pytest
import torch

import reelcap
from group_worker import train_together
from reelcap.training.run.checkpoints import read_checkpoint
from reelcap.training.tracking.events import StepEvent
from support import CAPTIONERS, prepare, train_here

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.usefixtures("process_group", "language_models"),
]
EXACT = {"model.dropout": 0, "checkpoint.keep": 99, "scst.reward": {"cider": 1, "rouge_l": 2}}
SETTINGS = {
    "zero1": {"deepspeed.zero": 1},
    "zero2-accumulate": {"deepspeed.zero": 2, "deepspeed.accumulate": 2},
    "zero2-offload": {"deepspeed.zero": 2, "deepspeed.offload": "optimizer"},
    "zero3": {"deepspeed.zero": 3},
    "zero3-offload": {"deepspeed.zero": 3, "deepspeed.offload": "all"},
}
END_TO_END = {
    "encoder.tune": "lora",
    "augment": {"crop": 0.7, "colour": 0.2},
    "scst.normalise": True,
    "scst.kl": 0.1,
    "deepspeed.zero": 2,
    "deepspeed.checkpoint_activations": True,
}


def on_gpu(data, out, overrides, recipe, stops=(None,)):
    run = prepare(data, out, overrides, recipe)
    train_together(1, [(out, data, recipe, overrides, stop) for stop in stops], "cuda")
    return run.journal.until(99)


def losses(events, *stages):
    return [event.metrics["loss/total"] for event in events if isinstance(event, StepEvent) and event.stage in stages]


def saved(out, step, file):
    return read_checkpoint(out / f"checkpoints/step-{step:09d}", file)


def assert_follows_a_cpu(data, root, recipe, overrides, precision="fp32", stops=(None,)):
    found = on_gpu(data, root / "gpu", EXACT | overrides | {"precision": precision}, recipe, stops)
    plain = {key: value for key, value in overrides.items() if not key.startswith("deepspeed.")}
    expected = losses(
        train_here(data, root / "cpu", EXACT | plain | {"scst.steps": 0}, recipe=recipe), "detector", "xe"
    )
    assert losses(found, "detector", "xe") == pytest.approx(expected, rel=1e-4 if precision == "fp32" else 0.03)
    assert len(losses(found, "scst")) == 4 and all(map(math.isfinite, losses(found, "scst")))
    if precision == "fp32":  # Adam's steps hide a wrong scale of the gradients; its moments do not
        moments = (saved(root / device, len(expected), "optimizer") for device in ("gpu", "cpu"))
        torch.testing.assert_close(*moments, atol=1e-4, rtol=0.01)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", CAPTIONERS)
def test_every_model(name, precision, paired_shards, tmp_path):
    assert_follows_a_cpu(paired_shards, tmp_path, f"{name}-tiny", {}, precision)


@pytest.mark.parametrize("name", SETTINGS)
def test_every_zero_stage_stops_and_resumes(name, paired_shards, tmp_path):
    overrides = SETTINGS[name] | {"xe.weight_decay": 0.1, "xe.clip_norm": 0.5}
    assert_follows_a_cpu(paired_shards, tmp_path, "dcrl-tiny", overrides, stops=(2, None))


@pytest.mark.parametrize(("family", "precision"), [("t5", "bf16"), ("gpt2", "fp32"), ("llama", "bf16")])
def test_frames_to_language_model(family, precision, clips, siglip, language_models, tmp_path):
    data = tmp_path / "shards"
    reelcap.build_shards(clips / "captions.jsonl", out=data, encoder=siglip, frames=2, grid=2, store="frames")
    overrides = END_TO_END | {"model.language": language_models[family]}
    assert_follows_a_cpu(data, tmp_path, "vlm-tiny", overrides, precision)


@pytest.mark.parametrize("name", ["dcrl", "xlsnet", "vlm"])
def test_a_resumed_run_ends_on_the_same_weights(name, frame_shards, tmp_path):
    overrides = EXACT | {"model.dropout": 0.3}
    whole = on_gpu(frame_shards, tmp_path / "whole", overrides, f"{name}-tiny")
    on_gpu(frame_shards, tmp_path / "resumed", overrides, f"{name}-tiny", stops=(4, 9, None))
    last = len(losses(whole, "detector", "xe", "scst"))
    weights = (saved(tmp_path / run, last, "weights") for run in ("resumed", "whole"))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)  # a GPU's sums have no fixed order


def test_judges_on_a_gpu_give_the_rewards_of_a_cpu(feature_shards, siglip, tmp_path):
    mix = {"scst.reward": dict.fromkeys(["clip_score", "ref_clip_score", "fluency"], 1)}
    samples = ["synthetic-train-0000"], ["a red circle moves"], [True], [["a blue square"]]
    on_cpu, on_cuda = (
        prepare(feature_shards, tmp_path / device, mix | {"cluster.reward_device": device}, "nic-tiny").rewards()
        for device in ("cpu", "gpu")
    )
    expected, before = on_cpu(*samples), torch.cuda.memory_allocated()
    assert on_cuda(*samples) == pytest.approx(expected, abs=2e-3) and torch.cuda.memory_allocated() > before
    assert len(losses(on_gpu(feature_shards, tmp_path / "run", mix, "nic-tiny"), "scst")) == 4
