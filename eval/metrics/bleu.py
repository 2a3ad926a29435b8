"""BLEU-1 to BLEU-4 as pycocoevalcap computes them."""

from collections.abc import Sequence

import numpy as np

from reelcap.eval.metrics.index import NGramIndex, by_position
from reelcap.eval.metrics.ngrams import MAX_ORDER, count_ngrams, hash_words

# pycocoevalcap adds these to the two sides of each ratio. They decide the score when an order has no match.
_NUMERATOR_FLOOR = 1e-15
_DENOMINATOR_FLOOR = 1e-9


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
    by_id = by_position(references)
    return count_bleu_statistics(NGramIndex(by_id), list(by_id), sentences)


def bleu_from_statistics(statistics: np.ndarray) -> np.ndarray:
    """Turn rows of statistics, or sums of them, into BLEU-1 to BLEU-4 from 0 to 1: [..., 9] to [..., 4]."""
    matched, total, reference_length = statistics[..., :MAX_ORDER], statistics[..., MAX_ORDER:-1], statistics[..., -1:]
    precisions = (matched + _NUMERATOR_FLOOR) / (total + _DENOMINATOR_FLOOR)
    geometric_means = np.cumprod(precisions, axis=-1) ** (1 / np.arange(1, MAX_ORDER + 1))
    length_ratio = (total[..., :1] + _NUMERATOR_FLOOR) / (reference_length + _DENOMINATOR_FLOOR)
    return geometric_means * np.exp(np.minimum(1 - 1 / length_ratio, 0))
