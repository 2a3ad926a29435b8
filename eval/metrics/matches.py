"""What one sentence for each clip shares with the clip's references: CIDEr-D and BLEU's counts in one pass.

Unlike the rewards' scorers it compiles nothing, so a process that scores once does not wait for Numba.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reelcap.eval.metrics.ngrams import LENGTH_SIGMA, MAX_ORDER, changes, count_ngrams, number_words, split_words


class Matches(NamedTuple):
    cider: np.ndarray  # [clips] from 0 to 10, with the document frequencies of these clips
    # [clips, 9] matched n-grams of each order, all n-grams of each order, and the closest reference's length
    bleu_statistics: np.ndarray


def match(sentences: Sequence[str], references: Sequence[Sequence[str]]) -> Matches:
    """Each tokenised sentence needs at least one tokenised reference."""
    # Texts lie clip by clip, the clip's sentence first.
    words, offsets = split_words(
        text for own, others in zip(sentences, references, strict=True) for text in (own, *others)
    )
    clips, sizes = len(sentences), np.array([len(others) + 1 for others in references], np.int64)
    clip_of, leaders = np.repeat(np.arange(clips), sizes), np.cumsum(sizes) - sizes
    lengths, is_reference = np.diff(offsets), ~changes(clip_of)

    similarity, matched = np.zeros(len(clip_of)), np.zeros((clips, MAX_ORDER), np.int64)
    for order, (_, _, gram, text, times) in enumerate(count_ngrams(number_words(words)[0], offsets)):
        # A group is one n-gram in the texts of one clip.
        clip, in_reference = clip_of[text], is_reference[text]
        groups = np.flatnonzero(changes(gram, clip))
        group_sizes, predicted = np.diff(groups, append=len(gram)), ~in_reference[groups]
        frequencies = np.bincount(gram[groups], group_sizes > predicted)
        idf = np.log(clips / np.maximum(frequencies, 1))[gram]
        clipped = np.minimum(np.repeat(times[groups] * predicted, group_sizes), times) * in_reference
        norms = np.sqrt(np.bincount(text, (times * idf) ** 2, len(clip_of)))
        overlaps = np.bincount(text, clipped * times * idf**2, len(clip_of))
        similarity += overlaps / np.where(overlaps > 0, norms * norms[leaders][clip_of], 1)
        matched[:, order] = np.bincount(clip[groups], np.maximum.reduceat(clipped, groups), clips)

    bigrams = np.maximum(lengths - 1, 0)
    similarity *= np.exp(-((bigrams - bigrams[leaders][clip_of]) ** 2) / (2 * LENGTH_SIGMA**2))
    cider = 10 * np.bincount(clip_of, similarity, clips) / (MAX_ORDER * (sizes - 1))
    totals = np.maximum(lengths[leaders, None] - np.arange(MAX_ORDER), 0)
    # Of two references equally close in length, the shorter counts.
    ranking = np.lexsort([lengths, abs(lengths - lengths[leaders][clip_of]), ~is_reference, clip_of])
    return Matches(cider, np.column_stack([matched, totals, lengths[ranking[leaders]]]))
