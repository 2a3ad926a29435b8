"""How an objective asks for rewards, and mixes several into one."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, distributed

from reelcap.eval.rewards import METRICS, overall_reward
from reelcap.training.engine.sharding import wait_for_others
from reelcap.training.objectives import Mean

PendingScores = Callable[[], np.ndarray]  # calling it waits for the scores [sentences, metrics]


class RewardScorer(Protocol):
    def submit(
        self, ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool], references: Sequence[Sequence[str]]
    ) -> PendingScores:
        """Start scoring each sentence against the references at its place, and return at once."""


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
        wait_for_others()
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
