"""The command on a GPU, with NCCL."""

import math

import pytest
import torch

from reelcap.training.tracking.events import StepEvent
from support import SHORT, as_arguments, history, run_command, train_here

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("precision", ["fp32", "auto", "bf16"])
def test_a_gpu_follows_the_losses_of_a_cpu(frame_shards, process_group, tmp_path, precision):
    events = train_here(frame_shards, tmp_path / "cpu", {"scst.steps": 0})
    on_cpu = [event.metrics["loss/total"] for event in events if isinstance(event, StepEvent)]
    overrides = as_arguments(SHORT | {"cluster.device": "gpu", "precision": precision})
    run_command("train", "dcrl-tiny", "--data", frame_shards, "--out", tmp_path / "gpu", *overrides)
    on_gpu = [value for _, value in history(tmp_path / "gpu", "loss/total")]
    assert on_gpu[:6] == pytest.approx(on_cpu, rel=0.02)
    assert len(on_gpu) == 10 and all(map(math.isfinite, on_gpu))
