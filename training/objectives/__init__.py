"""What a stage minimises. An objective returns sums and counts, which the loop turns into means over all workers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn import functional as F

from reelcap.base.text.tokenizer import Tokenizer
from reelcap.eval.metrics.fluency import stops_mid_phrase
from reelcap.eval.rewards import METRICS, overall_reward
from reelcap.models.captioner.base import Sentences, TokenLoss
from reelcap.models.captioner.policy import Network
from reelcap.models.decoding.sampling import greedy, sample
from reelcap.training.config.recipe import SelfCriticalConfig
from reelcap.training.engine.loader import Batch
from reelcap.training.engine.timer import StepClock

TIE = 1e-4


class Mean(NamedTuple):
    """One worker's part of a mean. The loss is the weighted sum of the means; those of weight 0 are only logged."""

    total: Tensor | float
    items: Tensor | float
    weight: float = 0.0
    per_token: bool = False  # of the references; this weighs it when a step has several passes


class Objective(Protocol):
    def __call__(self, network: Network, batch: Batch) -> dict[str, Mean]: ...


class RewardScorer(Protocol):
    def submit(self, ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool]) -> Callable[[], np.ndarray]:
        """Start scoring and return at once. Calling the result waits for the scores [sentences, metrics]."""


class Detection:
    """Binary cross-entropy of the tags, summed over a clip's."""

    def __call__(self, network: Network, batch: Batch) -> dict[str, Mean]:
        assert batch.tags is not None
        logits = network.captioner.detector(network.prepare(batch.visuals))
        losses = F.binary_cross_entropy_with_logits(logits, batch.tags, reduction="none").sum(1)
        return {"loss/tags": _per_item(losses, batch, 1.0)}


class CrossEntropy:
    def __call__(self, network: Network, batch: Batch) -> dict[str, Mean]:
        model, memory = network.captioner, network.encode(batch.visuals)
        state = model.start(memory, batch.reference_clips)
        means = _per_token(model.cross_entropy(memory, state, batch.references), batch)
        beside = model.beside_cross_entropy(memory)
        return means | {f"loss/{name}": _per_item(loss.values, batch, loss.weight) for name, loss in beside.items()}


class RewardMix:
    """One reward from several metrics: Σ weight · score / best, where best is the metric's highest batch mean so far.

    A single metric is left as it is, and so is a user's own, which may be negative.
    `bests` is updated in place, and belongs in the checkpoint.
    """

    def __init__(self, weights: dict[str, float], bests: dict[str, float]) -> None:
        self.weights, self.bests = weights, bests

    def observe(self, scores: np.ndarray, counted: Tensor) -> dict[str, Mean]:
        """Raise the bests by the batch of all workers, which must all call this. Returns what to log."""
        if len(self.weights) == 1:
            return {}
        own = counted.new_tensor(scores, dtype=torch.float64)[counted].sum(0)
        summed = torch.cat([own, counted.sum()[None]])
        distributed.all_reduce(summed)
        for metric, mean in zip(self.weights, (summed[:-1] / summed[-1].clamp(min=1)).tolist(), strict=True):
            self.bests[metric] = max(mean, self.bests.get(metric, 0.0))
        names = (metric.replace(":", ".") for metric in self.weights)
        return {f"reward/{name}": Mean(total, counted.sum()) for name, total in zip(names, own, strict=True)}

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if len(self.weights) == 1:
            return scores.ravel()
        bests = np.array([self.bests[metric] if metric in METRICS else 1 for metric in self.weights], np.float32)
        return overall_reward(scores, bests, np.array(list(self.weights.values()), np.float32))


class SelfCritical:
    """−Σ A · log p over sampled sentences, where A is the reward less a baseline that does not depend on the sample."""

    def __init__(
        self,
        config: SelfCriticalConfig,
        scorer: RewardScorer,
        tokenizer: Tokenizer,
        max_tokens: int,
        bests: dict[str, float],
        clock: StepClock,
        lang: str = "en",
        reference: Network | None = None,
    ) -> None:
        """`reference` is the model that a KL penalty holds this one to."""
        self.reference = reference
        self.config, self.scorer, self.tokenizer, self.max_tokens = config, scorer, tokenizer, max_tokens
        self.mix, self.clock, self.lang = RewardMix(config.reward_weights, bests), clock, lang

    def __call__(self, network: Network, batch: Batch) -> dict[str, Mean]:
        model, memory = network.captioner, network.encode(batch.visuals)
        clips = torch.arange(len(batch.ids), device=network.device).repeat_interleave(self.config.samples)
        state = model.start(memory, clips)
        with self.clock.part("sampling"):
            samples, end = sample(model, memory, state, self.max_tokens), model.vocabulary.end
            texts, ended = self._decode(samples, end)
            asked = [self.scorer.submit([batch.ids[clip] for clip in clips.tolist()], texts, ended)]
            if self.config.baseline == "greedy":
                asked.append(self.scorer.submit(batch.ids, *self._decode(self._greedy(network, batch), end)))

        # The reward actors work during these forward passes.
        log_probs = model.score(memory, state, samples).sum(1)
        means = _per_token(model.beside_reward(memory, batch.reference_clips, batch.references), batch)
        drift = log_probs.detach() - self._reference_log_probs(batch, clips, samples) if self.reference else None
        with self.clock.part("reward_wait"):
            scores = [wait() for wait in asked]
        counted = batch.captioned[clips]
        means |= self.mix.observe(scores[0], counted)
        rewards, *greedy_rewards = (torch.tensor(self.mix(part), device=network.device) for part in scores)

        by_clip = rewards.view(len(batch.ids), -1)
        if greedy_rewards:
            baseline = greedy_rewards[0][:, None]
            means["reward/greedy"] = _per_item(greedy_rewards[0], batch)
        else:
            baseline = _mean_of_others(by_clip)
        advantages = by_clip - baseline
        if self.config.normalise:  # a clip whose samples tie has no spread to go by
            spread = (torch.cat([by_clip, baseline], 1) if greedy_rewards else by_clip).std(1, keepdim=True)
            advantages = torch.where(spread > TIE, advantages / spread, 0)
        if drift is not None:
            # ∇KL(p ‖ q) = E[(log p − log q) ∇log p], so the penalty is one more reward, with its own baseline.
            means["samples/kl"] = Mean((drift * counted).sum(), counted.sum())
            drift = drift.view_as(by_clip)
            advantages = advantages - self.config.kl * (drift - _mean_of_others(drift))
        advantages = advantages.flatten() * counted
        return means | {
            "loss/policy": Mean(-(advantages * log_probs).sum(), (samples.lengths * counted).sum(), 1.0),
            "reward/mean": Mean((rewards * counted).sum(), counted.sum()),
            "samples/tokens": Mean(samples.lengths.sum(), len(texts)),
            "samples/mid_phrase": Mean(sum(stops_mid_phrase(text, self.lang) for text in texts), len(texts)),
        }

    @torch.no_grad()
    def _reference_log_probs(self, batch: Batch, clips: Tensor, samples: Sentences) -> Tensor:
        assert self.reference
        model, memory = self.reference.captioner, self.reference.encode(batch.visuals)
        return model.score(memory, model.start(memory, clips), samples).sum(1)

    def _greedy(self, network: Network, batch: Batch) -> Sentences:
        """The sentence that the model would write at test time, without dropout."""
        training = network.training
        with torch.no_grad():
            model, memory = network.eval().captioner, network.encode(batch.visuals)
            state = model.start(memory, torch.arange(len(batch.ids), device=network.device))
            sentences = greedy(model, memory, state, self.max_tokens)
        network.train(training)
        return sentences

    def _decode(self, sentences: Sentences, end: int) -> tuple[list[str], list[bool]]:
        rows = sentences.lists()
        return [self.tokenizer.decode(row) for row in rows], [row[-1] == end for row in rows]


def _mean_of_others(by_clip: Tensor) -> Tensor:
    """[clips, samples], and 0 where there is no other."""
    return (by_clip.sum(1, keepdim=True) - by_clip) / max(1, by_clip.shape[1] - 1)


def _per_item(values: Tensor, batch: Batch, weight: float = 0.0) -> Mean:
    return Mean((values * batch.captioned).sum(), batch.captioned.sum(), weight)


def _per_token(losses: dict[str, TokenLoss], batch: Batch) -> dict[str, Mean]:
    tokens = batch.counted.sum()
    return {
        f"loss/{name}": Mean((loss.values * batch.counted).sum(), tokens, loss.weight, True)
        for name, loss in losses.items()
    }
