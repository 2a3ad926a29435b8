"""Rewards for the words that a sentence shares with its references: CIDEr-D, BLEU-4 and ROUGE-L."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import chain

import numpy as np

from reelcap.eval.cider import MAX_SCORE, CiderD
from reelcap.eval.metrics.bleu import bleu_from_statistics, count_bleu_statistics
from reelcap.eval.metrics.fluency import dangling_words
from reelcap.eval.metrics.ngrams import MAX_ORDER, NGramIndex
from reelcap.eval.metrics.rouge import RougeL
from reelcap.eval.references import References
from reelcap.eval.rewards.base import Reward, Samples

END_MARKER = "END"  # tokens are lower case, so no caption can produce it


class CiderWithEnd(Reward):
    """CIDEr-D from 0 to 10, with the end of a sentence counted as a word.

    Without that word, a caption that breaks off at "with a" earns the n-grams of many endings and pays for none.
    """

    def __init__(self, references: References) -> None:
        self._cider = CiderD({clip_id: _with_ends(texts) for clip_id, texts in references.tokenized.items()})

    def score(self, samples: Samples) -> np.ndarray:
        pairs = zip(samples.tokenized, samples.ended, strict=True)
        return self._cider.score(samples.ids, [f"{text} {END_MARKER}" if ended else text for text, ended in pairs])

    def consensus(self, clip_id: str, tokenized: Sequence[str]) -> np.ndarray:
        """The reward of each of a clip's references against the others alone."""
        sentences = _with_ends(tokenized)
        summed = self._cider.score([clip_id] * len(sentences), sentences) * len(sentences)
        # A sentence earns full marks from itself for each order of n-gram that it has.
        own = MAX_SCORE / MAX_ORDER * np.minimum(MAX_ORDER, [len(sentence.split()) for sentence in sentences])
        return np.maximum(summed - own, 0) / max(1, len(sentences) - 1)


def _with_ends(sentences: Sequence[str]) -> list[str]:
    return [f"{sentence} {END_MARKER}" for sentence in sentences]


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
