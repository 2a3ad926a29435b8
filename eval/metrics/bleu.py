"""BLEU-1 to BLEU-4 as pycocoevalcap computes them, and the sacrebleu package's corpus BLEU of raw, cased text."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from reelcap.base.text.scripts import is_scored_by_character
from reelcap.base.text.tags import script_of
from reelcap.eval.metrics.ngrams import MAX_ORDER, NGramIndex, count_ngrams, hash_words

# pycocoevalcap adds these to the two sides of each ratio. They decide the score when an order has no match.
_NUMERATOR_FLOOR = 1e-15
_DENOMINATOR_FLOOR = 1e-9
# sacrebleu finds no words in these scripts, and its own choice for Japanese needs MeCab and a dictionary.
_BY_CHARACTER = ("Jpan", "Thai", "Laoo", "Khmr", "Mymr", "Tibt")


def count_bleu_statistics(index: NGramIndex, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
    """Count what BLEU needs of each tokenized sentence, against the references of the clip at its place in `ids`.

    A row has the matched n-grams of each order, all n-grams of each order, and the closest reference's length.
    The rows of a corpus add up to its own.
    """
    clips, words = index.clips.number(ids, sentences), hash_words(sentences)
    ngrams, lengths = count_ngrams(words, clips), words.lengths
    rows, _, reference_counts = index.match(ngrams.keys)
    most_in_a_reference = np.zeros_like(ngrams.counts)
    np.maximum.at(most_in_a_reference, rows, reference_counts)
    clipped = np.minimum(ngrams.counts, most_in_a_reference)
    matched = np.bincount(ngrams.vectors(), clipped, len(ids) * MAX_ORDER)
    totals = np.maximum(lengths[:, None] - np.arange(MAX_ORDER), 0)

    pairs = index.clips.pair(clips)
    gaps = index.lengths[pairs.references] - lengths[pairs.sentences]
    # Of two references equally close in length, the shorter counts: it ranks one lower.
    ranks = np.minimum.reduceat(2 * abs(gaps) + (gaps > 0), pairs.starts)
    closest = np.where(ranks % 2, lengths + ranks // 2, lengths - ranks // 2)
    return np.column_stack([matched.astype(np.int64).reshape(-1, MAX_ORDER), totals, closest])


def bleu_statistics(sentences: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """The rows of `count_bleu_statistics`, for sentences that each have a list of references."""
    by_id = {str(position): texts for position, texts in enumerate(references)}
    return count_bleu_statistics(NGramIndex(by_id), list(by_id), sentences)


def bleu_from_statistics(statistics: np.ndarray) -> np.ndarray:
    """Turn rows of statistics, or sums of them, into BLEU-1 to BLEU-4 from 0 to 1: [..., 9] to [..., 4]."""
    matched, total, reference_length = statistics[..., :MAX_ORDER], statistics[..., MAX_ORDER:-1], statistics[..., -1:]
    precisions = (matched + _NUMERATOR_FLOOR) / (total + _DENOMINATOR_FLOOR)
    geometric_means = np.cumprod(precisions, axis=-1) ** (1 / np.arange(1, MAX_ORDER + 1))
    length_ratio = (total[..., :1] + _NUMERATOR_FLOOR) / (reference_length + _DENOMINATOR_FLOOR)
    return geometric_means * np.exp(np.minimum(1 - 1 / length_ratio, 0))


def corpus_sacrebleu(sentences: Sequence[str], references: Sequence[Sequence[str]], lang: str) -> tuple[float, str]:
    """The score, from 0 to 100, and its signature. Each sentence has a list of references, of any length."""
    bleu = _make_bleu(lang)
    # It skips None, whereas an empty string would count as the shortest reference.
    score = bleu.corpus_score(sentences, list(zip_longest(*references, fillvalue=None))).score
    return score, str(bleu.get_signature())


class ResampledSacrebleu:
    """The score of `corpus_sacrebleu`, from counts that add up over any sample of sentences."""

    def __init__(self, references: Sequence[Sequence[str]], lang: str) -> None:
        self._bleu = _make_bleu(lang)
        self._references = [self._tokens(texts) for texts in references]

    def statistics(self, sentences: Sequence[str]) -> np.ndarray:
        return bleu_statistics(self._tokens(sentences), self._references)

    def score(self, sums: np.ndarray) -> np.ndarray:
        """Turn sums of `statistics` into scores from 0 to 100: [..., 9] to [...]."""
        rows = sums.reshape(-1, sums.shape[-1]).astype(np.int64).tolist()
        return np.reshape([self._score_row(row) for row in rows], sums.shape[:-1])

    def _score_row(self, row: list[int]) -> float:
        matched, total = row[:MAX_ORDER], row[MAX_ORDER:-1]
        return self._bleu.compute_bleu(
            matched, total, sys_len=total[0], ref_len=row[-1], smooth_method=self._bleu.smooth_method
        ).score

    def _tokens(self, sentences: Sequence[str]) -> list[str]:
        return [self._bleu.tokenizer(sentence.rstrip()) for sentence in sentences]


def _make_bleu(lang: str) -> Any:
    from sacrebleu.metrics.bleu import BLEU

    name = "zh" if is_scored_by_character(lang) else "13a"
    if script_of(lang) in _BY_CHARACTER:
        name = "char"
    # `force` silences a warning about text that looks tokenized.
    return BLEU(tokenize=name, force=True)
