"""The self-critical gradient against the exact gradient of the expected reward, on 7 possible sentences."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from reelcap.models.batch import Batch, Completions, Sentences
from reelcap.models.decoding import sampling
from reelcap.models.decoding.sampling import multinomial
from reelcap.models.precision import autocast
from reelcap.training.config.recipe import SelfCriticalConfig
from reelcap.training.engine.timer import StepTimer
from reelcap.training.objectives.self_critical import SelfCritical
from support import CPU, BarePolicy, InlineScorer, all_sentences, random_visuals

MAX_TOKENS, UNROLL = 2, sampling.unroll
SENTENCES = all_sentences(2, MAX_TOKENS)
REWARDS = np.random.default_rng(0).uniform(0, 3, len(SENTENCES)).astype(np.float32)


def reward(ids, texts, ended, references):
    assert references == [["4"]] * len(ids)
    sentences = [[int(token) for token in text.split()] for text in texts]
    assert list(ended) == [sentence[-1] == 3 for sentence in sentences]
    return REWARDS[[SENTENCES.index(sentence) for sentence in sentences]]


def make_batch(captioned=True):
    references = Completions(Sentences.pad([[4, 3]]), torch.tensor([0]))
    mask, has_references = references.sentences.mask(), torch.tensor([captioned])
    return Batch(["a"], random_visuals([3]), references, mask, has_references, all_references=[["4"]])


def objective(samples, baseline, reference=None, reward=reward, **settings):
    """Returns the function that takes a rollout and then the loss."""
    config, card = (
        SelfCriticalConfig(samples=samples, baseline=baseline, **settings),
        SimpleNamespace(decode_tokens=MAX_TOKENS, lang="en"),
    )
    stage = SelfCritical(config, card, InlineScorer(reward), bests={}, timer=StepTimer(CPU), reference=reference)
    return lambda policy, batch: stage.loss(policy, batch, stage.rollout(policy, batch))


def force_samples(monkeypatch, draw):
    def unroll(*arguments):
        return Sentences.pad([SENTENCES[at] for at in draw]) if arguments[-1] is multinomial else UNROLL(*arguments)

    monkeypatch.setattr(sampling, "unroll", unroll)


def gradient(value, policy):
    parts = torch.autograd.grad(value, list(policy.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def probabilities(policy, batch):
    model, memory = policy.captioner, policy.encode(batch.inputs)
    state = model.start(memory, torch.zeros(len(SENTENCES), dtype=torch.long))
    return model.score(memory, state, Sentences.pad(SENTENCES)).sum(1).exp()


@pytest.mark.parametrize("baseline", ["others", "greedy"])
def test_the_gradient_averaged_over_every_possible_draw_is_exact(baseline, monkeypatch):
    policy, batch = BarePolicy(words=2), make_batch()
    chances = probabilities(policy, batch)
    assert chances.sum().item() == pytest.approx(1)
    exact = gradient(chances @ torch.tensor(REWARDS), policy)
    expected = torch.zeros_like(exact)
    for draw in product(range(len(SENTENCES)), repeat=2):
        force_samples(monkeypatch, draw)
        loss = objective(2, baseline)(policy, batch)["loss/policy"].total / 2
        expected -= chances.detach()[list(draw)].prod() * gradient(loss, policy)
    assert exact.norm() > 0.1
    torch.testing.assert_close(expected, exact, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("baseline", ["others", "greedy"])
@pytest.mark.slow
def test_the_gradient_of_real_samples_converges_to_the_exact_one(baseline):
    policy, batch, samples = BarePolicy(words=2), make_batch(), 200_000
    expected_reward = probabilities(policy, batch) @ torch.tensor(REWARDS)
    exact = gradient(expected_reward, policy)
    means = objective(samples, baseline)(policy, batch)
    estimate = -gradient(means["loss/policy"].total / samples, policy)
    assert (estimate - exact).norm() < 0.04 * exact.norm()
    assert (means["reward/mean"].total / samples).item() == pytest.approx(expected_reward.item(), abs=0.02)


def test_the_greedy_baseline_is_decoded_without_dropout():
    policy, batch = BarePolicy(words=2, dropout=0.8), make_batch()
    means = [objective(1, "greedy")(policy, batch) for _ in range(20)]
    assert len({mean["reward/greedy"].total.item() for mean in means}) == 1
    assert policy.training


def test_a_clip_without_captions_teaches_nothing():
    policy = BarePolicy(words=2)
    means = objective(8, "others")(policy, make_batch(captioned=False))
    assert means["loss/policy"].items == 0
    assert not gradient(means["loss/policy"].total, policy).any()


@pytest.mark.parametrize("baseline", ["others", "greedy"])
def test_bf16_gives_the_fp32_gradient(baseline):
    """Autocast caches each weight's cast, and a cast first made while sampling must not lose its gradient."""
    policy, gradients = BarePolicy(words=2), []
    for precision in ("fp32", "bf16"):
        torch.manual_seed(0)
        with autocast(precision, CPU):
            means = objective(16, baseline)(policy, make_batch())
        loss = means["loss/policy"].total + means["loss/context"].total
        gradients.append(torch.autograd.grad(loss, list(policy.parameters())))
    for full, half in zip(*gradients, strict=True):
        assert (full - half).norm() < 0.2 * full.norm()


def test_the_kl_penalty_has_the_exact_gradient_of_the_divergence(monkeypatch):
    policy, start, batch = BarePolicy(words=2), BarePolicy(words=2, seed=1), make_batch()
    chances, before = probabilities(policy, batch), probabilities(start, batch).detach()
    divergence = chances @ (chances / before).log()
    exact = gradient(chances @ torch.tensor(REWARDS) - 0.7 * divergence, policy)
    expected, logged = torch.zeros_like(exact), 0
    for draw in product(range(len(SENTENCES)), repeat=2):
        force_samples(monkeypatch, draw)
        means, chance = objective(2, "others", start, kl=0.7)(policy, batch), chances.detach()[list(draw)].prod()
        expected -= chance * gradient(means["loss/policy"].total / 2, policy)
        logged += chance * means["samples/kl"].total / 2
    torch.testing.assert_close(expected, exact, atol=1e-5, rtol=1e-4)
    assert logged.item() == pytest.approx(divergence.item(), abs=1e-5) and divergence > 0.01


@pytest.mark.parametrize("draw", [(0, 3, 5, 3), (2, 2, 2, 2)])
def test_normalised_advantages_are_standard_scores_of_the_group(draw, monkeypatch):
    policy, batch, rewards = BarePolicy(words=2), make_batch(), torch.tensor(REWARDS[list(draw)])
    force_samples(monkeypatch, draw)
    found = gradient(objective(4, "others", normalise=True)(policy, batch)["loss/policy"].total, policy)
    standard = (4 / 3 * (rewards - rewards.mean()) / rewards.std()).nan_to_num()
    expected = gradient(-standard @ probabilities(policy, batch).log()[list(draw)], policy)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_samples_that_nearly_tie_far_from_the_greedy_sentence_have_bounded_advantages(monkeypatch):
    policy, batch = BarePolicy(words=2), make_batch()
    force_samples(monkeypatch, [0, 1])
    learner = objective(
        2, "greedy", normalise=True, reward=lambda ids, *_: np.float32([1, 1.001] if len(ids) == 2 else [0])
    )
    loss = learner(policy, batch)["loss/policy"].total
    assert loss.item() == pytest.approx(-(3**0.5) * probabilities(policy, batch).log()[:2].sum().item(), rel=0.01)


def test_a_share_of_cross_entropy_is_that_of_the_first_stage():
    policy, batch = BarePolicy(words=2), make_batch()
    mean = objective(2, "others", cross_entropy=0.3)(policy, batch)["loss/references"]
    expected = -probabilities(policy, batch)[SENTENCES.index([4, 3])].log()
    assert (mean.weight, mean.items) == (0.3, 2)
    torch.testing.assert_close(gradient(mean.total, policy), gradient(expected, policy), atol=1e-5, rtol=1e-4)
