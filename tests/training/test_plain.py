"""The fast path against the benchmarks' plain models, which share only XLSNet's detector and positions with it."""

import numpy as np
import pytest
import torch

from bare_step import loss_of
from plain import decoding, plain_copy, training
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.decoding.beam import DecodeConfig, beam_search
from reelcap.training.engine.loader import BatchStream
from reelcap.training.engine.timer import StepClock
from reelcap.training.objectives import CrossEntropy, SelfCritical
from support import CPU, InlineScorer, prepare

pytestmark = pytest.mark.usefixtures("either_arithmetic")


@pytest.fixture(params=["dcrl", "xlsnet"])
def models(request, feature_shards, tmp_path):
    overrides = {"model.dropout": 0, "data.tokenizer": "word", "data.min_count": 8, "data.max_tokens": 12}
    overrides |= {"model.semantics": "both"} if request.param == "xlsnet" else {}
    run = prepare(feature_shards, tmp_path, overrides, f"{request.param}-tiny")
    model = run.new_model("xe")
    run.checkpoints.load_weights(run.position(), model.network)
    torch.manual_seed(0)
    for weight in model.network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.network.captioner.words.bias.data[3] = 3  # so that sentences end at different times
    (batch,) = BatchStream(ShardFolder(feature_shards), model, 6, 3, (0,)).batches(range(1), 0, 1, CPU)
    return run, model, plain_copy(model.network.captioner), batch, model.network.prepare(batch.visuals).streams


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
    loss = loss_of(CrossEntropy()(model.network, batch))
    assert_same_loss_and_gradients(model.network.captioner, loss, plain, training.cross_entropy(plain, streams, batch))


def test_the_self_critical_loss(models):
    run, model, plain, batch, streams = models
    sampled = []

    class Tokens:
        def decode(self, tokens):
            sampled.append(tokens)
            return " ".join(map(str, tokens))

    def reward(ids, sentences):
        return np.array([sum(tokens) % 7 + len(clip) for clip, tokens in zip(ids, sentences, strict=True)], np.float32)

    scorer = InlineScorer(lambda ids, *_: reward(ids, sampled)[:, None])
    config = run.recipe.scst.model_copy(update={"samples": 4, "baseline": "others", "reward": "cider"})
    loss = loss_of(SelfCritical(config, scorer, Tokens(), 12, {}, StepClock(CPU))(model.network, batch))
    assert len(set(map(len, sampled))) > 2
    same = iter(torch.tensor([[*tokens, *[3] * (12 - len(tokens))] for tokens in sampled]).T[:, :, None])
    plain_loss = training.self_critical(plain, streams, batch, reward, 4, 12, choose=lambda _: next(same))
    assert_same_loss_and_gradients(model.network.captioner, loss, plain, plain_loss)


@pytest.mark.parametrize("penalty", [0, 1])
@torch.no_grad()
def test_beam_search(models, penalty):
    _, model, plain, batch, streams = models
    memory = model.network.eval().encode(batch.visuals)
    found = beam_search(model.network.captioner, memory, DecodeConfig(length_penalty=penalty), 8)
    for clip, (best,) in enumerate(found):
        own = {name: stream[clip : clip + 1] for name, stream in streams.items()}
        assert best.tokens == decoding.beam_search(plain.eval(), own, 5, penalty, 8)
