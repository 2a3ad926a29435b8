"""CIDEr-D against references that come with each request, as one compiled loop. Nothing is kept between requests."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numba import njit

from reelcap.eval.cider import LENGTH_SIGMA, MAX_SCORE
from reelcap.eval.frequencies import InverseDocumentFrequency
from reelcap.eval.metrics.ngrams import MAX_ORDER, hash_ngrams, hash_words


def score_clips(
    idf: InverseDocumentFrequency, references: Sequence[Sequence[str]], samples: Sequence[Sequence[str]]
) -> np.ndarray:
    """Score each clip's tokenized samples against its references, and return the scores in one row.

    Every clip must have a reference. A score is the same to the last bit, whatever else is asked for with it.
    """
    groups = list(chain.from_iterable(zip(references, samples, strict=True)))
    words = hash_words(list(chain.from_iterable(groups)))
    bounds = np.cumsum([0, *map(len, groups)])
    return _score(hash_ngrams(words)[0], words.starts, words.lengths, bounds, *idf.arrays())


@njit(cache=True)
def _score(
    hashes: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    bounds: np.ndarray,
    known: np.ndarray,
    buckets: np.ndarray,
    shift: int,
    frequencies: np.ndarray,
    clips: int,
) -> np.ndarray:
    """`bounds` gives the first sentence of each clip's references, and of its samples, in turn."""
    scores, scored = np.zeros(len(lengths)), 0
    for clip in range(0, len(bounds) - 1, 2):
        first, stop, references = bounds[clip], bounds[clip + 2], bounds[clip + 1] - bounds[clip]
        own_lengths = lengths[first:stop]
        distinct, rows, numbers, counts = _count(hashes, starts[first:stop], own_lengths)
        # The square of each n-gram's inverse document frequency.
        weights = np.full(len(distinct), np.log(max(1, clips)) ** 2)
        for number in range(len(distinct)):
            bucket = np.int64(distinct[number] >> np.uint64(shift))
            for at in range(buckets[bucket], buckets[bucket + 1]):
                if known[at] == distinct[number]:
                    weights[number] = np.log(clips / frequencies[at]) ** 2

        inverse_norms = np.zeros(len(rows) - 1)
        for vector in range(len(inverse_norms)):
            square = 0.0
            for row in range(rows[vector], rows[vector + 1]):
                square += counts[row] ** 2 * weights[numbers[row]]
            inverse_norms[vector] = 1 / np.sqrt(square) if square else 0.0

        in_sample = np.zeros(len(distinct))
        for sample in range(references, stop - first):
            own = range(rows[sample * MAX_ORDER], rows[(sample + 1) * MAX_ORDER])
            for row in own:
                in_sample[numbers[row]] = counts[row]
            for reference in range(references):
                similarity = 0.0
                for order in range(MAX_ORDER):
                    vector, product = reference * MAX_ORDER + order, 0.0
                    for row in range(rows[vector], rows[vector + 1]):
                        product += min(in_sample[numbers[row]], counts[row]) * counts[row] * weights[numbers[row]]
                    similarity += product * inverse_norms[vector] * inverse_norms[sample * MAX_ORDER + order]
                gap = own_lengths[sample] - own_lengths[reference]
                scores[scored] += similarity * np.exp(-0.5 * (gap / LENGTH_SIGMA) ** 2)
            for row in own:
                in_sample[numbers[row]] = 0
            scores[scored] *= MAX_SCORE / (MAX_ORDER * references)
            scored += 1
    return scores[:scored]


@njit(cache=True)
def _count(
    hashes: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return some sentences' different n-grams, and a sparse matrix of counts with a row for each sentence and order.

    The matrix is in CSR form: where each row starts, the n-grams' numbers, and their counts.
    """
    most, bits = MAX_ORDER * lengths.sum(), 1
    while 1 << bits < 2 * most:
        bits += 1
    table = np.zeros(1 << bits, np.int32)  # an n-gram's number plus one, by open addressing
    distinct, latest = np.empty(most, np.uint64), np.empty(most, np.int64)
    rows, numbers, counts = np.zeros(len(starts) * MAX_ORDER + 1, np.int64), np.empty(most, np.int64), np.zeros(most)
    found = filled = 0
    for vector in range(len(rows) - 1):
        sentence, order = divmod(vector, MAX_ORDER)
        for word in range(starts[sentence], starts[sentence] + lengths[sentence] - order):
            slot = np.int64(hashes[order, word] >> np.uint64(64 - bits))
            while table[slot] and distinct[table[slot] - 1] != hashes[order, word]:
                slot = (slot + 1) & (len(table) - 1)
            if not table[slot]:
                distinct[found], latest[found] = hashes[order, word], -1
                table[slot] = found = found + 1
            number = table[slot] - 1
            if latest[number] < rows[vector]:
                numbers[filled], latest[number] = number, filled
                filled += 1
            counts[latest[number]] += 1
        rows[vector + 1] = filled
    return distinct[:found], rows, numbers, counts
