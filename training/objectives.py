"""What a stage minimises. An objective returns sums and counts, which the loop turns into means over all workers."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from reelcap.datasets.tokenizer import Tokenizer
from reelcap.eval.fluency import stops_mid_phrase
from reelcap.models.interface import Sentences, TokenLoss
from reelcap.models.network import Network
from reelcap.models.sampling import greedy, sample
from reelcap.training.batches import Batch
from reelcap.training.recipe import SelfCriticalConfig


class Mean(NamedTuple):
    """One worker's part of a mean. The loss is the weighted sum of the means; those of weight 0 are only logged."""

    total: Tensor | float
    items: Tensor | float
    weight: float = 0.0


class Objective(Protocol):
    def __call__(self, network: Network, batch: Batch) -> dict[str, Mean]: ...


class RewardScorer(Protocol):
    def submit(self, ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool]) -> Callable[[], np.ndarray]:
        """Start scoring and return at once. Calling the result waits for the rewards."""


class CrossEntropy:
    def __call__(self, network: Network, batch: Batch) -> dict[str, Mean]:
        model, memory = network.captioner, network.encode(batch.visuals)
        state = model.start(memory, batch.reference_clips)
        return _per_token(model.cross_entropy(memory, state, batch.references), batch)


class SelfCritical:
    """−Σ A · log p over sampled sentences, where A is the reward less a baseline that does not depend on the sample."""

    def __init__(self, config: SelfCriticalConfig, scorer: RewardScorer, tokenizer: Tokenizer, max_tokens: int) -> None:
        self.config, self.scorer, self.tokenizer, self.max_tokens = config, scorer, tokenizer, max_tokens

    def __call__(self, network: Network, batch: Batch) -> dict[str, Mean]:
        model, memory = network.captioner, network.encode(batch.visuals)
        clips = torch.arange(len(batch.ids), device=network.device).repeat_interleave(self.config.samples)
        state = model.start(memory, clips)
        samples = sample(model, memory, state, self.max_tokens)
        texts, ended = self._decode(samples, model.vocabulary.end)
        asked = [self.scorer.submit([batch.ids[clip] for clip in clips.tolist()], texts, ended)]
        if self.config.baseline == "greedy":
            asked.append(
                self.scorer.submit(batch.ids, *self._decode(self._greedy(network, batch), model.vocabulary.end))
            )

        # The reward actors work during these forward passes.
        log_probs = model.score(memory, state, samples).sum(1)
        means = _per_token(model.beside_reward(memory, batch.reference_clips, batch.references), batch)
        waiting_since = time.perf_counter()
        rewards, *greedy_rewards = (torch.tensor(wait(), device=network.device) for wait in asked)
        means["time/reward_wait"] = Mean(time.perf_counter() - waiting_since, 1)

        by_clip = rewards.view(len(batch.ids), -1)
        if greedy_rewards:
            baseline = greedy_rewards[0][:, None]
            means["reward/greedy"] = Mean((greedy_rewards[0] * batch.captioned).sum(), batch.captioned.sum())
        else:
            baseline = (by_clip.sum(1, keepdim=True) - by_clip) / (self.config.samples - 1)
        counted = batch.captioned[clips]
        advantages = (by_clip - baseline).flatten() * counted
        return means | {
            "loss/policy": Mean(-(advantages * log_probs).sum(), (samples.lengths * counted).sum(), 1.0),
            "reward/mean": Mean((rewards * counted).sum(), counted.sum()),
            "samples/tokens": Mean(samples.lengths.sum(), len(texts)),
            "samples/mid_phrase": Mean(sum(map(stops_mid_phrase, texts)), len(texts)),
        }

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


def _per_token(losses: dict[str, TokenLoss], batch: Batch) -> dict[str, Mean]:
    tokens = batch.counted.sum()
    return {
        f"loss/{name}": Mean((loss.values * batch.counted).sum(), tokens, loss.weight) for name, loss in losses.items()
    }
