"""Rewards for the words that a sentence shares with its references: CIDEr-D, BLEU-4 and ROUGE-L."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from reelcap.eval.cider import MAX_SCORE
from reelcap.eval.metrics.bleu import bleu_from_statistics, count_bleu_statistics
from reelcap.eval.metrics.ngrams import MAX_ORDER, NGramIndex
from reelcap.eval.metrics.rouge import RougeL
from reelcap.eval.rewards.base import Reward, Samples
from reelcap.eval.rewards.cached_cider import CACHE_BYTES, CachedCiderD
from reelcap.eval.rewards.statistics import END_MARKER, RewardStatistics
from reelcap.eval.text.tokenize import tokenize

Tokenized = Mapping[str, Sequence[str]]  # references, by their clip's id


class CiderWithEnd(Reward):
    """CIDEr-D from 0 to 10, with the end of a sentence counted as a word.

    Without that word, a caption that breaks off at "with a" earns the n-grams of many endings and pays for none.
    """

    def __init__(self, statistics: RewardStatistics, cache_bytes: int = CACHE_BYTES) -> None:
        super().__init__(statistics)
        self._cache_bytes = cache_bytes

    def score(self, samples: Samples) -> np.ndarray:
        pairs = zip(samples.tokenized, samples.ended, strict=True)
        sentences = [f"{text} {END_MARKER}" if ended else text for text, ended in pairs]
        return self._cider.score(samples.ids, sentences, samples.references)

    def consensus(self, references: Mapping[str, Sequence[str]]) -> dict[str, np.ndarray]:
        """The reward of each of a clip's raw references against the others alone, by the clip's id."""
        ids = [clip_id for clip_id, own in references.items() for _ in own]
        sentences = [self._with_end(text) for own in references.values() for text in own]
        sizes = np.array([len(references[clip_id]) for clip_id in ids])
        summed = self._cider.score(ids, sentences, [references[clip_id] for clip_id in ids]) * sizes
        # A sentence earns full marks from itself for each order of n-gram that it has.
        from_itself = MAX_SCORE / MAX_ORDER * np.minimum(MAX_ORDER, [len(sentence.split()) for sentence in sentences])
        scores = np.maximum(summed - from_itself, 0) / np.maximum(1, sizes - 1)
        stops = np.cumsum(list(map(len, references.values())), dtype=int)
        return dict(zip(references, np.split(scores, stops), strict=False))

    @cached_property
    def _cider(self) -> CachedCiderD:
        return CachedCiderD(self.statistics.load_idf(), self._with_end, self._cache_bytes)

    def _with_end(self, caption: str) -> str:
        return f"{tokenize(caption, self.statistics.lang)} {END_MARKER}"


class FinishedOnly(Reward):
    """A reward of 0 for a sentence that is empty, did not end, or stops at one of the dangling words.

    CIDEr-D's end marker would not do here: it matches in ROUGE-L and METEOR wherever the sentence stops.
    """

    def score(self, samples: Samples) -> np.ndarray:
        ids, texts, lang = samples.ids, samples.tokenized, self.statistics.lang
        rows = [
            row
            for row, text in enumerate(texts)
            if samples.ended[row] and text and text.rpartition(" ")[2] not in self.statistics.dangling_words
        ]
        raw = {ids[row]: samples.references[row] for row in rows}
        references = {clip_id: [tokenize(text, lang) for text in own] for clip_id, own in raw.items()}
        scores = np.zeros(len(ids))
        scores[rows] = self.score_finished([ids[row] for row in rows], [texts[row] for row in rows], references)
        return scores

    @abstractmethod
    def score_finished(self, ids: Sequence[str], sentences: Sequence[str], references: Tokenized) -> np.ndarray:
        """Score tokenized sentences from 0 to 1. There may be none."""


class Bleu4Reward(FinishedOnly):
    def score_finished(self, ids: Sequence[str], sentences: Sequence[str], references: Tokenized) -> np.ndarray:
        if not ids:
            return np.zeros(0)
        return bleu_from_statistics(count_bleu_statistics(NGramIndex(references), ids, sentences))[:, -1]


class RougeLReward(FinishedOnly):
    def score_finished(self, ids: Sequence[str], sentences: Sequence[str], references: Tokenized) -> np.ndarray:
        return RougeL(references).score(ids, sentences) if ids else np.zeros(0)
