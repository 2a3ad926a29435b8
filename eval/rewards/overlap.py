"""Rewards for the words that a sentence shares with its references: CIDEr-D, BLEU-4 and ROUGE-L."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from reelcap.eval.cider import MAX_SCORE
from reelcap.eval.frequencies import InverseDocumentFrequency
from reelcap.eval.metrics.bleu import bleu_from_statistics, count_bleu_statistics
from reelcap.eval.metrics.ngrams import MAX_ORDER, NGramIndex, with_end
from reelcap.eval.metrics.rouge import RougeL
from reelcap.eval.rewards.base import Reward, Samples
from reelcap.eval.text.tokenize import tokenize, tokenize_all

Tokenized = Mapping[str, Sequence[str]]  # references, by their clip's id
SAMPLES_WEIGHT = 2  # in references
MOST_AGREEMENT = 2.5  # so that agreement alone never beats half marks from a reference


class CiderWithEnd(Reward):
    """CIDEr-D from 0 to 10, with the end of a sentence counted as a word.

    Without that word, a caption that breaks off at "with a" earns the n-grams of many endings and pays for none.
    """

    def score(self, samples: Samples) -> np.ndarray:
        rows, sentences = _rows_by_clip(samples), _marked(samples)
        scores = np.zeros(len(sentences))
        scores[list(chain(*rows.values()))] = self._score_clips(
            [self._with_ends(samples.references[own[0]]) for own in rows.values()],
            [[sentences[row] for row in own] for own in rows.values()],
        )
        return scores

    def consensus(self, references: Mapping[str, Sequence[str]]) -> dict[str, np.ndarray]:
        """The reward of each of a clip's raw references against the others alone, by the clip's id."""
        clips = list(map(self._with_ends, references.values()))
        sizes = np.array([len(own) for own in clips for _ in own])
        summed = self._score_clips(clips, clips) * sizes
        # A sentence earns full marks from itself for each order of n-gram that it has.
        from_itself = MAX_SCORE / MAX_ORDER * np.minimum(MAX_ORDER, [len(text.split()) for text in chain(*clips)])
        scores = np.maximum(summed - from_itself, 0) / np.maximum(1, sizes - 1)
        return dict(zip(references, np.split(scores, np.cumsum(list(map(len, clips)), dtype=int)), strict=False))

    @cached_property
    def _idf(self) -> InverseDocumentFrequency:
        return self.statistics.load_idf()

    def _score_clips(self, references: Sequence[Sequence[str]], samples: Sequence[Sequence[str]]) -> np.ndarray:
        from reelcap.eval.rewards.cider_kernel import score_clips  # Numba is slow to import

        return score_clips(self._idf, references, samples)

    def _with_ends(self, captions: Sequence[str]) -> list[str]:
        return list(map(with_end, tokenize_all(captions, self.statistics.lang)))


class SmoothedCider(CiderWithEnd):
    """CIDEr-D in which a clip's other samples together count as two more references, which steadies a lone one.

    The square root keeps one lucky match from outweighing a batch.
    """

    def score(self, samples: Samples) -> np.ndarray:
        rows, sentences, scores = _rows_by_clip(samples), _marked(samples), super().score(samples)
        others: dict[int, list[str]] = {}
        for own in rows.values():
            distinct = dict.fromkeys(sentences[row] for row in own)
            longest = max(len(text.split()) for text in self._with_ends(samples.references[own[0]]))
            if len(distinct) > 1 and longest > MAX_ORDER:  # a short answer is right or wrong, whatever samples say
                others |= {row: [text for text in distinct if text != sentences[row]] for row in own}
        found = self._score_clips(list(others.values()), [[sentences[row]] for row in others])
        agreement = scores.copy()
        agreement[list(others)] = np.minimum(found, MOST_AGREEMENT)
        shares = np.array([references_share(len(own)) for own in samples.references])
        return np.sqrt(shares * scores + (1 - shares) * agreement)


def references_share(references: int) -> float:
    """How much of `SmoothedCider` a clip's references decide."""
    return references / (references + SAMPLES_WEIGHT)


def _rows_by_clip(samples: Samples) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, clip_id in enumerate(samples.ids):
        rows.setdefault(clip_id, []).append(row)
    return rows


def _marked(samples: Samples) -> list[str]:
    pairs = zip(samples.tokenized, samples.ended, strict=True)
    return [with_end(text) if ended else text for text, ended in pairs]


class FinishedOnly(Reward):
    """A reward of 0 for a sentence that is not `finished`.

    CIDEr-D's end marker would not do here: it matches in ROUGE-L and METEOR wherever the sentence stops.
    """

    def score(self, samples: Samples) -> np.ndarray:
        ids, texts, lang = samples.ids, samples.tokenized, self.statistics.lang
        rows = self.finished(samples)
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
