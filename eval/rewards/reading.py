"""Rewards for how a caption reads, which need no model."""

import numpy as np

from reelcap.eval.metrics.grammar import is_broken
from reelcap.eval.metrics.phrases import repetition
from reelcap.eval.rewards.base import Reward, Samples


class NoRepeats(Reward):
    def score(self, samples: Samples) -> np.ndarray:
        return 1 - np.array(list(map(repetition, samples.tokenized)))


class Grammar(Reward):
    def score(self, samples: Samples) -> np.ndarray:
        rows = zip(samples.captions, samples.tokenized, samples.ended, strict=True)
        return np.array(
            [ended and not is_broken(raw, words, self.statistics.lang) for raw, words, ended in rows], float
        )
