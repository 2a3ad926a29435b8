"""What a kill or a bad disk leaves in a run's folder."""

import shutil

import pytest
import torch

from reelcap import ReelcapError
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.card import ModelCard
from reelcap.models.weights import read_tensors
from reelcap.training.run.checkpoints import TrainState
from reelcap.training.run.folder import prepare_folder
from reelcap.training.run.validation import Validator
from support import plan, prepare, train_here

OVERRIDES = {"model.dropout": 0.3, "checkpoint.every": 2}
NEWEST = "checkpoints/step-000000010"


@pytest.fixture(scope="module")
def whole(feature_shards, process_group, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    train_here(feature_shards, out, OVERRIDES)
    return out


@pytest.fixture
def run(whole, feature_shards, tmp_path):
    return plan(feature_shards, shutil.copytree(whole, tmp_path / "run"), OVERRIDES, "dcrl-tiny")


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a flipped bit": lambda folder: flip_a_bit(folder / "weights.safetensors"),
    "a missing file": lambda folder: (folder / "optimizer.safetensors").unlink(),
    "an empty document": lambda folder: (folder / "checkpoint.json").write_text(""),
    "an altered step": lambda folder: (folder / "checkpoint.json").write_text('{"format_version": 1, "step": 9}'),
    "a kill while saving": lambda folder: folder.rename(folder.with_name(f".{folder.name}.partial")),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.slow
def test_the_previous_checkpoint_is_used_with_a_warning(run, whole, damage):
    DAMAGE[damage](run.out / NEWEST)
    (warning,) = prepare_folder(run, ShardFolder(run.data))
    assert "step-000000010" in warning and warning.endswith("so step 8 is used")
    train_here(run.data, run.out, OVERRIDES)
    ends = (read_tensors(out / NEWEST / "weights.safetensors") for out in (run.out, whole))
    torch.testing.assert_close(*ends, atol=0, rtol=0)
    assert [event.step for event in run.journal.until(10) if hasattr(event, "step")] == list(range(1, 11))


@pytest.mark.parametrize("damage", [*DAMAGE, "a kill before the tokenizer"])
def test_a_run_without_its_first_checkpoint_starts_again_with_the_same_weights(feature_shards, tmp_path, damage):
    first = prepare(feature_shards, tmp_path).out / "checkpoints/step-000000000"
    whole = {file: file.read_bytes() for file in (first / "weights.safetensors", tmp_path / "tokenizer.model")}
    if damage in DAMAGE:
        DAMAGE[damage](first)
    else:
        shutil.rmtree(first.parent)
        (tmp_path / "tokenizer.model").unlink()
    assert prepare(feature_shards, tmp_path).train_state().step == 0
    assert {file: file.read_bytes() for file in whole} == whole


def test_if_every_checkpoint_is_damaged_nothing_is_removed(run):
    for file in run.out.glob("checkpoints/*/weights.safetensors"):
        flip_a_bit(file)
    before = sorted(run.out.rglob("*"))
    with pytest.raises(ReelcapError, match=r"every checkpoint in .* is damaged"):
        prepare_folder(run, ShardFolder(run.data))
    assert sorted(run.out.rglob("*")) == before


def test_a_checkpoint_from_a_later_release_is_not_taken_for_damage(run):
    (run.out / NEWEST / "checkpoint.json").write_text('{"format_version": 99}')
    with pytest.raises(ReelcapError, match="upgrade reelcap"):
        prepare_folder(run, ShardFolder(run.data))
    assert (run.out / NEWEST).exists()


def test_a_model_that_was_being_replaced_comes_back(run, whole):
    (run.out / "stages/xe").rename(run.out / "stages/.xe.previous")
    prepare_folder(run, ShardFolder(run.data))
    assert (run.out / "stages/xe/config.json").read_bytes() == (whole / "stages/xe/config.json").read_bytes()


def test_a_better_model_from_lost_steps_is_the_one_on_record(feature_shards, process_group, tmp_path, monkeypatch):
    scores = iter([1.0, 9.0, 0.5])  # at step 3, at step 6, and at step 6 again
    monkeypatch.setattr(Validator, "__call__", lambda *_: ({"cider": next(scores)}, (), []))
    train_here(feature_shards, tmp_path, {"scst.steps": 0})
    shutil.rmtree(tmp_path / "checkpoints/step-000000006")
    train_here(feature_shards, tmp_path, {"scst.steps": 0})
    best = TrainState.load(tmp_path / "checkpoints/step-000000006").best["xe"]
    assert best == ModelCard.load(tmp_path / "model").validated and best.scores == {"cider": 9.0}
