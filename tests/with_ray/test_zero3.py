"""An encoder and a language model trained together at ZeRO stage 3, on two Ray workers."""

import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr
from io import StringIO
from threading import Event, Thread

import psutil
import pytest
import torch

import reelcap
from processes import descendants
from reelcap.training.run.checkpoints import read_checkpoint
from reelcap.training.tracking.events import StepEvent
from support import SHORT, prepare, train_here

pytestmark = pytest.mark.usefixtures("process_group", "language_models")
WHOLE_PATH = {
    "model.language": "openai-community/gpt2",
    "encoder.tune": "whole",
    "augment": {"crop": 0.7, "colour": 0.2, "flip": True},
    "scst.normalise": True,
    "scst.kl": 0.1,
    "data.max_tokens": 12,
    "decode.beam": 1,
    "xe.steps": 14,
    "xe.validate_every": 14,
    "scst.validate_every": 4,
    "checkpoint.every": 3,
    "checkpoint.keep": 99,
}
DIVIDED = {"cluster.workers": 2, "deepspeed.zero": 3, "deepspeed.checkpoint_activations": True}


@pytest.fixture(scope="module")
def frames(clips, timm_encoder, tmp_path_factory):
    out = tmp_path_factory.mktemp("pretrained frames")
    reelcap.build_shards(clips / "captions.jsonl", out=out, encoder=timm_encoder, frames=2, grid=2, store="frames")
    return out


def moments(out, step):
    return read_checkpoint(out / f"checkpoints/step-{step:09d}", "optimizer")


def journal(frames, out):
    return prepare(frames, out, WHOLE_PATH | DIVIDED, "vlm-tiny").journal.until(99)


def metric(events, stage, name="loss/total"):
    return [event.metrics[name] for event in events if isinstance(event, StepEvent) and event.stage == stage]


@pytest.fixture(scope="module")
def run(frames, language_models, tmp_path_factory):
    """A run's folder, and what it printed. A worker was killed in its first stage."""
    out, done = tmp_path_factory.mktemp("zero3") / "run", Event()

    def kill_a_worker():
        while not done.wait(0.02):
            if (out / "checkpoints/step-000000003/checkpoint.json").exists():
                own = descendants(os.getpid(), psutil.Process.cmdline)
                next(process for process, words in own.items() if "RayTrainWorker" in "".join(words)).kill()
                return

    Thread(target=kill_a_worker).start()
    try:
        with redirect_stderr(StringIO()) as printed:
            reelcap.train("vlm-tiny", data=frames, out=out, overrides=SHORT | WHOLE_PATH | DIVIDED)
    finally:
        done.set()
    return out, printed.getvalue()


def test_the_run_goes_on_from_its_checkpoint(run):
    assert any(f"2 of 2 workers after step {step}\n" in run[1] for step in (3, 6, 9)), run[1]


def test_a_warning_about_the_captions_reaches_the_terminal(run):
    assert "\nwarning: at step 14, 100% of the clips get one and the same caption" in run[1]


def test_two_workers_equal_one_process(run, frames, tmp_path):
    expected = train_here(frames, tmp_path, WHOLE_PATH | {"scst.steps": 0}, recipe="vlm-tiny")
    losses = metric(journal(frames, run[0]), "xe")
    assert losses == pytest.approx(metric(expected, "xe"), abs=1e-4) and len(losses) == 14
    torch.testing.assert_close(moments(run[0], 14), moments(tmp_path, 14), atol=1e-4, rtol=0.01)


def test_the_self_critical_stage_starts_at_its_reference_and_moves_every_part(run, frames):
    drift = metric(journal(frames, run[0]), "scst", "samples/kl")
    assert len(drift) == 4 and abs(drift[0]) < 1e-4 < abs(drift[-1])
    moved = {name for name, moment in moments(run[0], 18).items() if name.endswith("/exp_avg") and moment.any()}
    assert all(any(part in name for name in moved) for part in ("encoder.backbone", "resampler", "lora_A", "lora_B"))


def test_the_model_captions_in_a_new_process_with_no_hub_cache(run, frames, clips, tmp_path):
    folder = shutil.copytree(run[0] / "model", tmp_path / "copy")
    program = (
        "import sys, reelcap; print(reelcap.caption(*sys.argv[1:])[0], *sys.modules.keys() & {'ray', 'deepspeed'})"
    )
    line = [sys.executable, "-c", program, folder, clips / "synthetic-test-0000.mp4"]
    printed = subprocess.check_output(line, env=os.environ | {"HF_HUB_CACHE": str(tmp_path / "no")}, text=True)
    assert printed.strip() == reelcap.evaluate(folder, data=frames, meteor=False).captions["synthetic-test-0000"]
    assert {path.suffix for path in folder.iterdir()} == {".json", ".safetensors"}
