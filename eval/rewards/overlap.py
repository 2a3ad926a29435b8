"""BLEU-4 and ROUGE-L as rewards, which only a finished sentence earns."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import chain

import numpy as np

from reelcap.eval.metrics.bleu import bleu_from_statistics, count_bleu_statistics
from reelcap.eval.metrics.fluency import dangling_words
from reelcap.eval.metrics.index import NGramIndex
from reelcap.eval.metrics.rouge import RougeL
from reelcap.eval.references import References
from reelcap.eval.rewards.base import Reward, Samples


class FinishedOnly(Reward):
    """A reward of 0 for a sentence that is empty, did not end, or stops at one of `dangling_words`.

    CIDEr-D's end marker would not do here: it matches in ROUGE-L and METEOR wherever the sentence stops.
    """

    def __init__(self, references: References) -> None:
        self._dangling = dangling_words(chain.from_iterable(references.tokenized.values()), references.lang)

    def score(self, samples: Samples) -> np.ndarray:
        ids, texts = samples.ids, samples.tokenized
        rows = [
            row
            for row, text in enumerate(texts)
            if samples.ended[row] and text and text.rpartition(" ")[2] not in self._dangling
        ]
        scores = np.zeros(len(ids))
        scores[rows] = self.score_finished([ids[row] for row in rows], [texts[row] for row in rows])
        return scores

    @abstractmethod
    def score_finished(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        """Score tokenized sentences from 0 to 1."""


class Bleu4Reward(FinishedOnly):
    def __init__(self, references: References) -> None:
        super().__init__(references)
        self._index = NGramIndex(references.tokenized)

    def score_finished(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        return bleu_from_statistics(count_bleu_statistics(self._index, ids, sentences))[:, -1]


class RougeLReward(FinishedOnly):
    def __init__(self, references: References) -> None:
        super().__init__(references)
        self._rouge = RougeL(references.tokenized)

    def score_finished(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        return self._rouge.score(ids, sentences)
