"""A run with LoRA stores its frozen weights once, and its checkpoints name them."""

import shutil

import pytest
import torch

from group_worker import train, train_together
from reelcap import ReelcapError
from reelcap.models.tensor_files import TensorFiles
from reelcap.training.run.checkpoints import read_checkpoint
from support import prepare

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("process_group", "language_models")]
LORA = {
    "checkpoint.keep": 99,
    "decode.beam": 1,
    "data.max_tokens": 20,
    "scst.kl": 0.1,
    "scst.reward": "support:by_length",
}
LORA |= {"language.tune": "lora", "encoder.tune": "frozen", "model.dropout": 0}


@pytest.fixture(scope="module")
def whole(frame_shards, language_models, process_group, tmp_path_factory):
    train(run := prepare(frame_shards, tmp_path_factory.mktemp("lora"), LORA, "vlm-tiny"))
    return run


def saved(run, step):
    return read_checkpoint(run.out / f"checkpoints/step-{step:09d}")


def test_checkpoints_hold_no_frozen_weight(whole):
    for step in (0, 3, 10):
        pretrained = [name for name in saved(whole, step) if ".language." in name]
        assert pretrained and all(".lora_" in name for name in pretrained)
    assert whole.train_state().frozen.file == "stages/xe/model.safetensors"


@pytest.mark.parametrize(("cut", "file"), [(2, "frozen.safetensors"), (7, "stages/xe/model.safetensors")])
def test_a_run_resumes_on_the_same_bits_and_only_with_its_own_frozen_weights(whole, tmp_path, cut, file):
    train(run := prepare(whole.data, tmp_path, LORA, "vlm-tiny"), cut)
    content = (tmp_path / file).read_bytes()
    (tmp_path / file).write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(ReelcapError, match=f"{file} has this run's frozen weights"):
        train(run)
    (tmp_path / file).write_bytes(content)
    train(run)
    torch.testing.assert_close(saved(run, 10), saved(whole, 10), atol=0, rtol=0)


def test_workers_that_hold_shares_write_the_model_that_one_process_does(whole, tmp_path):
    keys = LORA | {"deepspeed.zero": 3, "deepspeed.offload": "optimizer"}
    shutil.copytree(whole.out, tmp_path, dirs_exist_ok=True)
    for folder in (*sorted(tmp_path.glob("checkpoints/*"))[1:], tmp_path / "model", tmp_path / "stages"):
        shutil.rmtree(folder)
    run = prepare(whole.data, tmp_path, keys, "vlm-tiny")
    train_together(2, [(tmp_path, whole.data, "vlm-tiny", keys, None)])
    assert len(run.train_state().sha256) == 4
    models = (TensorFiles([out / "stages/xe/model.safetensors"]).read() for out in (tmp_path, whole.out))
    torch.testing.assert_close(*models, atol=2e-3, rtol=0)
