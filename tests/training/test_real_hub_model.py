"""A published model, through caption, both stages and export. REELCAP_HUB_MODEL names it, and it is downloaded."""

import os
import subprocess
import sys

import pytest

import reelcap
from reelcap.datasets.synthetic.shapes import write_synthetic_set
from reelcap.training.tracking.events import StepEvent
from support import train_here

NAME = os.environ.get("REELCAP_HUB_MODEL")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not NAME, reason="REELCAP_HUB_MODEL names no model to download")]
DOWNLOAD = "import sys, huggingface_hub as hub; hub.snapshot_download(sys.argv[1], ignore_patterns='onnx/*')"


def test_it_captions_trains_and_exports(process_group, tmp_path):
    online = os.environ | {"HF_HUB_OFFLINE": "0"}
    if subprocess.run([sys.executable, "-c", DOWNLOAD, NAME], env=online).returncode:
        pytest.skip(f"{NAME} cannot be downloaded")
    scenes = write_synthetic_set(tmp_path, {"train": 2})
    clip, data = tmp_path / f"{min(scenes)}.mp4", tmp_path / "shards"
    (untuned,) = reelcap.caption(NAME, clip, frames=1, prompt="Describe the shape and its colour.")
    assert scenes[min(scenes)].colour in untuned.lower()

    reelcap.build_shards(tmp_path / "captions.jsonl", out=data, encoder=NAME, frames=1, quiet=True)
    keys = {"precision": "auto", "xe.steps": 4, "xe.warmup": 0, "xe.lr": 2e-3, "xe.captions": 3, "scst.steps": 1}
    keys |= {"xe.batch_clips": 2, "scst.batch_clips": 2, "scst.samples": 2, "scst.kl": 0.1, "decode.beam": 1}
    events = train_here(data, tmp_path / "run", keys, recipe="tune-small")
    steps = [event.metrics for event in events if isinstance(event, StepEvent)]
    assert steps[3]["loss/total"] < 0.7 * steps[0]["loss/total"] and steps[4]["samples/tokens"] < 30

    model = reelcap.CaptionModel(tmp_path / "run/model")
    folder = reelcap.export(tmp_path / "run/model", out=tmp_path / "exported")
    exported = reelcap.CaptionModel(folder, frames=1, precision="fp32")
    assert exported.caption(clip) == model.caption(clip) != [untuned]
