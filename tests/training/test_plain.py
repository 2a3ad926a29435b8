"""The fast path against the benchmarks' plain models, which share only XLSNet's tags and positions with it."""

import numpy as np
import pytest
import torch

from bare_step import loss_of
from plain import decoding, plain_copy, training
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.decoding.beam import DecodeConfig
from reelcap.training.engine.timer import StepTimer
from reelcap.training.objectives import Supervised
from reelcap.training.objectives.self_critical import SelfCritical
from reelcap.training.run.model import trainable_model
from reelcap.training.run.stage_weights import load_stage_weights
from support import CPU, InlineScorer, loader, prepare, search

pytestmark = pytest.mark.usefixtures("either_arithmetic")


@pytest.fixture(params=["dcrl", "xlsnet"])
def models(request, feature_shards, tmp_path):
    overrides = {"model.dropout": 0, "data.tokenizer": "word", "data.min_count": 8, "data.max_tokens": 12}
    xlsnet = {"model.semantics": "both", "model.tag_lift": True}
    overrides |= xlsnet if request.param == "xlsnet" else {"model.feature_scale": 0.5}
    run = prepare(feature_shards, tmp_path, overrides, f"{request.param}-tiny")
    model = trainable_model(run, "xe")
    load_stage_weights(run, "xe", run.train_state(), model.policy)
    torch.manual_seed(0)
    for weight in model.policy.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.policy.captioner.words.bias.data[3] = 3  # so that sentences end at different times
    (batch,) = loader(ShardFolder(feature_shards), model, 6, 3).batches(range(1), 0, 1, CPU)
    return run, model, plain_copy(model.policy.captioner), batch, model.policy.prepare(batch.inputs).streams


def assert_same_loss_and_gradients(captioner, loss, plain, plain_loss):
    torch.testing.assert_close(loss, plain_loss)
    (loss + plain_loss).backward()
    gradients = {name: torch.zeros_like(w) if w.grad is None else w.grad for name, w in captioner.named_parameters()}
    gradients = plain.rearranged(gradients)
    trained = {name: weight.grad for name, weight in plain.named_parameters() if weight.requires_grad}
    assert sum(gradient.abs().max() > 1e-5 for gradient in trained.values()) > 0.9 * len(trained)
    # DC-RL's self-learning decoder feeds its rounding back, which reaches 1e-4 of a gradient's largest entry.
    for name, expected in trained.items():
        assert (gradients[name] - expected).abs().max() < 1e-3 * expected.abs().max() + 1e-7, name


def test_cross_entropy(models):
    _, model, plain, batch, streams = models
    loss = loss_of(Supervised("xe").loss(model.policy, batch, None))
    assert_same_loss_and_gradients(model.policy.captioner, loss, plain, training.cross_entropy(plain, streams, batch))


def test_the_self_critical_loss(models):
    run, model, plain, batch, streams = models
    sampled = []

    model.processor.decode = lambda tokens: sampled.append(tokens) or ""

    def reward(ids, sentences):
        return np.array([sum(tokens) % 7 + len(clip) for clip, tokens in zip(ids, sentences, strict=True)], np.float32)

    scorer = InlineScorer(lambda ids, *_: reward(ids, sampled)[:, None])
    config = run.recipe.scst.model_copy(update={"samples": 4, "baseline": "others", "reward": "cider"})
    objective = SelfCritical(config, run.card, scorer, bests={}, timer=StepTimer(CPU))
    loss = loss_of(objective.loss(model.policy, batch, objective.rollout(model.policy, batch)))
    assert len(set(map(len, sampled))) > 2
    same = iter(torch.tensor([[*tokens, *[3] * (12 - len(tokens))] for tokens in sampled]).T[:, :, None])
    plain_loss = training.self_critical(plain, streams, batch, reward, 4, 12, choose=lambda _: next(same))
    assert_same_loss_and_gradients(model.policy.captioner, loss, plain, plain_loss)


@pytest.mark.parametrize("penalty", [0, 1])
@torch.no_grad()
def test_beam_search(models, penalty):
    _, model, plain, batch, streams = models
    memory = model.policy.eval().encode(batch.inputs)
    found = search(model.policy.captioner, memory, DecodeConfig(length_penalty=penalty), 8)
    for clip, (best,) in enumerate(found):
        own = {name: stream[clip : clip + 1] for name, stream in streams.items()}
        assert best.tokens == decoding.beam_search(plain.eval(), own, 5, penalty, 8)
