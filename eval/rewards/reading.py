"""Rewards for how a caption reads, which need no model."""

import numpy as np

from reelcap.eval.metrics.grammar import is_broken
from reelcap.eval.metrics.phrases import repetition
from reelcap.eval.rewards.base import Reward, Samples
from reelcap.eval.text.tokenize import tokenize_all


class NoRepeats(Reward):
    def score(self, samples: Samples) -> np.ndarray:
        return 1 - np.array(list(map(repetition, samples.tokenized)))


class Grammar(Reward):
    """What a person wrote for the clip is never broken."""

    def score(self, samples: Samples) -> np.ndarray:
        lang, rows = self.statistics.lang, zip(samples.captions, samples.tokenized, samples.references, strict=True)
        sound = [not is_broken(raw, words, lang) or words in tokenize_all(own, lang) for raw, words, own in rows]
        return np.array(sound, float) * samples.ended
