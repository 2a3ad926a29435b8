"""The detector's stage, word vectors, SGD and mixed rewards in the real loop."""

import pytest
import torch
from safetensors.torch import load_file

from reelcap import ReelcapError
from reelcap.base.text.normalisation import normalise
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.training.config.recipe import CrossEntropyConfig
from reelcap.training.engine.engine import learning_rate
from reelcap.training.run.model import trainable_model
from reelcap.training.tracking.events import StepEvent
from support import CPU, loader, prepare, train_here

pytestmark = pytest.mark.usefixtures("process_group")


def weights(out, step):
    return load_file(out / f"checkpoints/step-{step:09d}/weights.safetensors")


def changed(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


def test_the_detector_trains_first_and_alone_and_then_stays(frame_shards, tmp_path):
    overrides = {"checkpoint.keep": 9, "detector.steps": 20, "detector.lr": 0.01, "xe.weight_decay": 0.5}
    events = train_here(frame_shards, tmp_path, overrides, recipe="xlsnet-tiny")
    first, detected, last = (weights(tmp_path, step) for step in (0, 20, 26))
    detector = {name for name in first if ".detector." in name}
    assert changed(first, detected) == detector and len(detector) == 6
    assert changed(detected, last) and not changed(detected, last) & detector
    losses = [event.metrics["loss/tags"] for event in events[:20]]
    assert losses[-1] < 0.8 * losses[0]


def test_a_clips_tags_are_those_in_any_of_its_captions(frame_shards, tmp_path):
    shards, model = ShardFolder(frame_shards), trainable_model(prepare(frame_shards, tmp_path, recipe="xlsnet-tiny"))
    (batch,) = loader(shards, model, 23, 1, "detector").batches(range(1), 0, 1, CPU)
    assert "moving" in model.processor.spec.tags and "the" not in model.processor.spec.tags
    for clip, row in zip(batch.ids, batch.labels["tags"].tolist(), strict=True):
        words = normalise(" ".join(shards.captions("train", "en")[clip])).split()
        assert row == [tag in words for tag in model.processor.spec.tags]


def test_class_semantics_need_a_classifier(frame_shards, tmp_path):
    with pytest.raises(ReelcapError, match="needs class probabilities"):
        prepare(frame_shards, tmp_path, {"model.semantics": "both"}, "xlsnet-tiny")


def test_glove_vectors_start_the_embedding(feature_shards, tmp_path):
    vectors = {"red": torch.arange(64.0), "square": -torch.ones(64)}
    lines = (f"{word} {' '.join(map(str, vector.tolist()))}\n" for word, vector in vectors.items())
    (tmp_path / "glove.txt").write_text("".join(lines))
    overrides = {"data.tokenizer": "word"}
    plain = prepare(feature_shards, tmp_path / "plain", overrides, "xlsnet-tiny")
    prepare(feature_shards, tmp_path / "glove", overrides | {"data.glove": str(tmp_path / "glove.txt")}, "xlsnet-tiny")
    before, after = (weights(tmp_path / name, 0)["captioner.words.embedding"] for name in ("plain", "glove"))
    rows = trainable_model(plain).processor.tokenizer.encode("red square", 2)
    assert (before != after).any(1).nonzero().flatten().tolist() == sorted(rows)
    expected = torch.stack(list(vectors.values()))
    torch.testing.assert_close(after[rows] / after[rows].norm(), expected / expected.norm())
    assert after[rows].square().mean() == pytest.approx(before.square().mean())


def test_sgd_moves_by_the_rate_times_the_clipped_gradient(feature_shards, tmp_path):
    overrides = {"xe.steps": 1, "xe.warmup": 0, "xe.clip_norm": 0.01, "scst.steps": 0, "model.width": 16}
    train_here(feature_shards, tmp_path, overrides, recipe="nic")
    before, after = weights(tmp_path, 0), weights(tmp_path, 1)
    assert torch.cat([(after[name] - before[name]).flatten() for name in before]).norm() == pytest.approx(
        0.02, rel=1e-3
    )
    assert 0.07 < max(weight.abs().max() for name, weight in before.items() if "captioner" in name) <= 0.08


def test_the_rate_can_fall_in_steps():
    config = CrossEntropyConfig(lr=2.0, decay="steps", decay_every=8, decay_factor=0.5)
    assert [learning_rate(config, step) for step in (0, 7, 8, 16)] == [2, 2, 1, 0.5]


@pytest.mark.slow
def test_a_mixed_reward_resumes_with_its_bests(feature_shards, tmp_path):
    overrides = {"scst.reward": {"cider": 1, "rouge_l": 1}, "scst.steps": 8, "scst.validate_every": 8, "xe.steps": 30}
    overrides |= {"checkpoint.every": 1, "xe.validate_every": 30}

    def stop(event):
        if isinstance(event, StepEvent) and event.step == 37:
            raise InterruptedError

    train_here(feature_shards, tmp_path / "whole", overrides, recipe="nic-tiny")
    with pytest.raises(InterruptedError):
        train_here(feature_shards, tmp_path / "cut", overrides, stop, recipe="nic-tiny")
    train_here(feature_shards, tmp_path / "cut", overrides, recipe="nic-tiny")
    assert not changed(weights(tmp_path / "whole", 38), weights(tmp_path / "cut", 38))
