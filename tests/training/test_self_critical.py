"""The self-critical gradient against the exact gradient of the expected reward, on 7 possible sentences."""

from itertools import product

import numpy as np
import pytest
import torch
from torch import nn

from reelcap.models.captioner.base import Sentences
from reelcap.models.precision import autocast
from reelcap.training import objectives
from reelcap.training.config.recipe import SelfCriticalConfig
from reelcap.training.engine.loader import Batch
from reelcap.training.engine.timer import StepClock
from reelcap.training.objectives import SelfCritical
from support import CPU, InlineScorer, all_sentences, random_visuals, tiny_model

MAX_TOKENS = 2
SENTENCES = all_sentences(2, MAX_TOKENS)
REWARDS = np.random.default_rng(0).uniform(0, 3, len(SENTENCES)).astype(np.float32)


class Bare(nn.Module):
    """A captioner in the place of a whole network."""

    device = CPU

    def __init__(self, **settings):
        super().__init__()
        self.captioner = tiny_model(words=2, **settings)
        self.encode = self.captioner.encode


class NumberTokenizer:
    def decode(self, tokens):
        return " ".join(map(str, tokens))


def reward(ids, texts, ended):
    sentences = [[int(token) for token in text.split()] for text in texts]
    assert list(ended) == [sentence[-1] == 3 for sentence in sentences]
    return REWARDS[[SENTENCES.index(sentence) for sentence in sentences]]


def make_batch(captioned=True):
    references = Sentences.pad([[4, 3]])
    return Batch(
        ["a"], random_visuals([3]), torch.tensor([captioned]), references, torch.tensor([0]), references.mask()
    )


def objective(samples, baseline, reference=None, **settings):
    config = SelfCriticalConfig(samples=samples, baseline=baseline, **settings)
    return SelfCritical(
        config, InlineScorer(reward), NumberTokenizer(), MAX_TOKENS, {}, StepClock(CPU), reference=reference
    )


def gradient(value, network):
    parts = torch.autograd.grad(value, list(network.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def probabilities(network, batch):
    model, memory = network.captioner, network.encode(batch.visuals)
    state = model.start(memory, torch.zeros(len(SENTENCES), dtype=torch.long))
    return model.score(memory, state, Sentences.pad(SENTENCES)).sum(1).exp()


@pytest.mark.parametrize("baseline", ["others", "greedy"])
def test_the_gradient_averaged_over_every_possible_draw_is_exact(baseline, monkeypatch):
    network, batch = Bare(), make_batch()
    chances = probabilities(network, batch)
    assert chances.sum().item() == pytest.approx(1)
    exact = gradient(chances @ torch.tensor(REWARDS), network)
    expected = torch.zeros_like(exact)
    for draw in product(range(len(SENTENCES)), repeat=2):
        monkeypatch.setattr(objectives, "sample", lambda *_, draw=draw: Sentences.pad([SENTENCES[at] for at in draw]))
        loss = objective(2, baseline)(network, batch)["loss/policy"].total / 2
        expected -= chances.detach()[list(draw)].prod() * gradient(loss, network)
    assert exact.norm() > 0.1
    torch.testing.assert_close(expected, exact, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("baseline", ["others", "greedy"])
def test_the_gradient_of_real_samples_converges_to_the_exact_one(baseline):
    network, batch, samples = Bare(), make_batch(), 200_000
    expected_reward = probabilities(network, batch) @ torch.tensor(REWARDS)
    exact = gradient(expected_reward, network)
    means = objective(samples, baseline)(network, batch)
    estimate = -gradient(means["loss/policy"].total / samples, network)
    assert (estimate - exact).norm() < 0.04 * exact.norm()
    assert (means["reward/mean"].total / samples).item() == pytest.approx(expected_reward.item(), abs=0.02)


def test_the_greedy_baseline_is_decoded_without_dropout():
    network, batch = Bare(dropout=0.8), make_batch()
    means = [objective(1, "greedy")(network, batch) for _ in range(20)]
    assert len({mean["reward/greedy"].total.item() for mean in means}) == 1
    assert network.training


def test_a_clip_without_captions_teaches_nothing():
    network = Bare()
    means = objective(8, "others")(network, make_batch(captioned=False))
    assert means["loss/policy"].items == 0
    assert not gradient(means["loss/policy"].total, network).any()


@pytest.mark.parametrize("baseline", ["others", "greedy"])
def test_bf16_gives_the_fp32_gradient(baseline):
    """Autocast caches each weight's cast, and a cast first made while sampling must not lose its gradient."""
    network, gradients = Bare(), []
    for precision in ("fp32", "bf16"):
        torch.manual_seed(0)
        with autocast(precision, CPU):
            means = objective(16, baseline)(network, make_batch())
        loss = means["loss/policy"].total + means["loss/context"].total
        gradients.append(torch.autograd.grad(loss, list(network.parameters())))
    for full, half in zip(*gradients, strict=True):
        assert (full - half).norm() < 0.2 * full.norm()


def test_the_kl_penalty_has_the_exact_gradient_of_the_divergence(monkeypatch):
    network, start, batch = Bare(), Bare(seed=1), make_batch()
    chances, before = probabilities(network, batch), probabilities(start, batch).detach()
    divergence = chances @ (chances / before).log()
    exact = gradient(chances @ torch.tensor(REWARDS) - 0.7 * divergence, network)
    expected, logged = torch.zeros_like(exact), 0
    for draw in product(range(len(SENTENCES)), repeat=2):
        monkeypatch.setattr(objectives, "sample", lambda *_, draw=draw: Sentences.pad([SENTENCES[at] for at in draw]))
        means, chance = objective(2, "others", start, kl=0.7)(network, batch), chances.detach()[list(draw)].prod()
        expected -= chance * gradient(means["loss/policy"].total / 2, network)
        logged += chance * means["samples/kl"].total / 2
    torch.testing.assert_close(expected, exact, atol=1e-5, rtol=1e-4)
    assert logged.item() == pytest.approx(divergence.item(), abs=1e-5) and divergence > 0.01


@pytest.mark.parametrize("draw", [(0, 3, 5, 3), (2, 2, 2, 2)])
def test_normalised_advantages_are_standard_scores_of_the_group(draw, monkeypatch):
    network, batch, rewards = Bare(), make_batch(), torch.tensor(REWARDS[list(draw)])
    monkeypatch.setattr(objectives, "sample", lambda *_: Sentences.pad([SENTENCES[at] for at in draw]))
    found = gradient(objective(4, "others", normalise=True)(network, batch)["loss/policy"].total, network)
    standard = (4 / 3 * (rewards - rewards.mean()) / rewards.std()).nan_to_num()
    expected = gradient(-standard @ probabilities(network, batch).log()[list(draw)], network)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_samples_that_nearly_tie_far_from_the_greedy_sentence_have_bounded_advantages(monkeypatch):
    network, batch, drawn = Bare(), make_batch(), [SENTENCES[0], SENTENCES[1]]
    monkeypatch.setattr(objectives, "sample", lambda *_: Sentences.pad(drawn))
    learner = objective(2, "greedy", normalise=True)
    learner.scorer = InlineScorer(lambda ids, *_: np.float32([1, 1.001] if len(ids) == 2 else [0]))
    loss = learner(network, batch)["loss/policy"].total
    assert loss.item() == pytest.approx(-(3**0.5) * probabilities(network, batch).log()[:2].sum().item(), rel=0.01)
