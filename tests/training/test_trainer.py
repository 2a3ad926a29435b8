"""The loop with real DeepSpeed, in this process."""

import copy
import json
import math

import pytest
import torch
from safetensors.torch import load_file

import reelcap
from reelcap import ReelcapError
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.card import ModelCard
from reelcap.training.config.recipe import CrossEntropyConfig
from reelcap.training.engine.engine import learning_rate
from reelcap.training.run.model import trainable_model
from reelcap.training.run.stage_weights import load_stage_weights
from reelcap.training.run.validation import Validator
from reelcap.training.tracking.events import StepEvent, ValidationEvent
from support import CPU, loader, prepare, train_here

pytestmark = pytest.mark.usefixtures("process_group")


class Crash(Exception):
    pass


def crash_at(step):
    def watch(event):
        if isinstance(event, StepEvent) and event.step == step:
            raise Crash

    return watch


def last_weights(out):
    return load_file(max((out / "checkpoints").iterdir()) / "weights.safetensors")


def losses(events):
    return [event.metrics["loss/total"] for event in events if isinstance(event, StepEvent)]


def test_losses_equal_a_plain_pytorch_loop(frame_shards, tmp_path):
    overrides = {"model.dropout": 0, "scst.steps": 0, "xe.clip_norm": 0.5, "xe.weight_decay": 0.3}
    overrides |= {"encoder.lr_scale": 0.5, "xe.captions": 3}
    run = prepare(frame_shards, tmp_path, overrides)
    model, config = trainable_model(run), run.recipe.xe
    policy = model.policy
    load_stage_weights(run, "xe", run.train_state(), policy)
    groups = [
        {"params": [weight], "weight_decay": 0.3 * (weight.ndim > 1), "share": 0.5 if name[:8] == "encoder." else 1}
        for name, weight in policy.named_parameters()
    ]
    optimizer, expected = torch.optim.AdamW(groups, betas=(0.9, config.beta2)), []
    stream = loader(ShardFolder(frame_shards), model, config.batch_clips, 3, seed=(0, 0))
    for step, batch in enumerate(stream.batches(range(config.steps), 0, 1, CPU)):
        memory = policy.encode(batch.inputs)
        state = policy.captioner.start(memory, batch.references.examples)
        parts = policy.captioner.cross_entropy(memory, state, batch.references.sentences).values()
        loss = sum(part.weight * part.values.sum() for part in parts) / batch.references.sentences.lengths.sum()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(config, step) * group["share"]
        optimizer.step()
        expected.append(loss.item())
    assert losses(train_here(frame_shards, tmp_path, overrides)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_a_resumed_run_ends_on_the_same_bits(frame_shards, tmp_path):
    """The crashes fall within each stage and on the first step of the second, with dropout and sampling on."""
    overrides = {"model.dropout": 0.3, "checkpoint.every": 2}
    undisturbed = losses(train_here(frame_shards, tmp_path / "whole", overrides))
    for step in (5, 7, 10):
        with pytest.raises(Crash):
            train_here(frame_shards, tmp_path / "cut", overrides, crash_at(step))
    assert losses(train_here(frame_shards, tmp_path / "cut", overrides)) == undisturbed[8:]
    torch.testing.assert_close(last_weights(tmp_path / "cut"), last_weights(tmp_path / "whole"), atol=0, rtol=0)
    assert len(list((tmp_path / "cut" / "checkpoints").iterdir())) == 2
    journal = prepare(frame_shards, tmp_path / "cut", overrides).journal.until(8)
    assert losses(journal) == undisturbed[:8]
    assert [event.validated.step for event in journal if isinstance(event, ValidationEvent)] == [3, 6, 8]


def test_a_stage_can_turn_dropout_off(frame_shards, tmp_path):
    never, off, on = (
        losses(train_here(frame_shards, tmp_path / str(number), {"xe.steps": 0} | overrides))
        for number, overrides in enumerate(
            [{"model.dropout": 0}, {"model.dropout": 0.4, "scst.dropout": False}, {"model.dropout": 0.4}]
        )
    )
    assert off == never != on


def test_the_best_model_is_kept_and_begins_the_next_stage(feature_shards, tmp_path, monkeypatch):
    ciders, weights = iter([1.0, 5.0, 3.0, 2.0, 4.0]), []

    def scripted(self, model):
        weights.append(copy.deepcopy(model.policy.state_dict()))
        return {"cider": next(ciders)}, (), []

    monkeypatch.setattr(Validator, "__call__", scripted)
    train_here(feature_shards, tmp_path, {"xe.validate_every": 2, "scst.lr": 1e-12})
    steps = [ModelCard.load(tmp_path / folder).validated.step for folder in ("model", "stages/xe", "stages/scst")]
    assert steps == [4, 4, 10]
    torch.testing.assert_close(load_file(tmp_path / "model" / "model.safetensors"), dict(weights[1]), atol=0, rtol=0)
    torch.testing.assert_close(weights[4], weights[1])


def test_validation_gives_the_scores_of_evaluate(model_folder, feature_shards):
    evaluated = reelcap.evaluate(model_folder, data=feature_shards, split="validate", meteor=False)
    assert evaluated.scores.cider == pytest.approx(ModelCard.load(model_folder).validated.scores["cider"])


@pytest.mark.parametrize("trainable", [None, "whole"])
def test_a_pretrained_encoder_trains_only_when_asked(clips, timm_encoder, tmp_path, trainable):
    shards = tmp_path / "shards"
    reelcap.build_shards(
        clips / "captions.jsonl", media=clips, out=shards, encoder=timm_encoder, frames=1, store="frames"
    )
    train_here(shards, tmp_path / "run", {"xe.steps": 2, "scst.steps": 0, "encoder.tune": trainable})
    published, trained = map(load_file, (shards / "encoder.safetensors", tmp_path / "run/model/model.safetensors"))
    changed = {name for name, weight in published.items() if not torch.equal(weight, trained[f"encoder.{name}"])}
    assert bool(changed) == bool(trainable)
    assert not any("running" in name for name in changed)


@pytest.mark.slow
def test_both_stages_run_in_bf16_close_to_fp32(frame_shards, tmp_path):
    full, half = (losses(train_here(frame_shards, tmp_path / kind, {"precision": kind})) for kind in ("fp32", "bf16"))
    assert half[:6] == pytest.approx(full[:6], rel=0.02) and half[:6] != full[:6]
    assert len(half) == 10 and all(map(math.isfinite, half))


@pytest.mark.parametrize("tokenizer", ["shards", "word", "character"])
@pytest.mark.slow
def test_mixed_media_and_languages_without_a_validation_split(clips, tmp_path, tokenizer):
    from PIL import Image

    Image.new("RGB", (40, 30), "red").save(tmp_path / "still.png")
    records = [
        {"media": str(tmp_path / "still.png"), "captions": {"zh": ["红色 的 图", "红色 的 画"]}},
        {"media": "synthetic-train-0000.mp4", "captions": {"zh": ["红色 的 方块"], "en": ["a square"]}},
        *({"media": f"synthetic-train-000{number}.mp4", "captions": {"en": ["a shape"]}} for number in range(1, 3)),
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps(record | {"split": "train"}) for record in records))
    reelcap.build_shards(tmp_path / "a.jsonl", media=clips, out=tmp_path / "shards", encoder="tiny", frames=2)
    overrides = {"data.lang": "zh", "data.tokenizer": tokenizer, "data.min_count": 2, "xe.batch_clips": 2}
    events = train_here(tmp_path / "shards", tmp_path / "run", overrides | {"xe.steps": 60})
    assert all(map(math.isfinite, losses(events))) and max(losses(events)) < 100
    assert not any(isinstance(event, ValidationEvent) for event in events)
    assert ModelCard.load(tmp_path / "run" / "model").validated.step == 64
    assert reelcap.caption(tmp_path / "run" / "model", tmp_path / "still.png")[0].replace(" ", "").startswith("红色的")


def test_a_loss_that_is_not_finite_never_reaches_a_checkpoint(frame_shards, tmp_path):
    with pytest.raises(ReelcapError, match="lower the learning rate"):
        train_here(frame_shards, tmp_path, {"xe.lr": 1e30, "checkpoint.every": 1})
    assert all(weight.isfinite().all() for weight in last_weights(tmp_path).values())


def test_the_rate_warms_up_and_decays():
    config = CrossEntropyConfig(steps=100, lr=2.0, warmup=4, decay="cosine")
    assert [learning_rate(config, step) for step in (0, 50, 100)] == pytest.approx([0.5, 1, 0])
