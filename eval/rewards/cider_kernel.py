"""CIDEr-D against references that come with each request, as one compiled loop. Nothing is kept between requests."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numba import njit

from reelcap.eval.cider import LENGTH_SIGMA, MAX_SCORE
from reelcap.eval.frequencies import InverseDocumentFrequency
from reelcap.eval.metrics.ngrams import MAX_ORDER, MULTIPLIER, ORDER_BITS, random_numbers

_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3001)])  # no later character is
_COMMON_FREQUENCIES = 64


def score_clips(
    idf: InverseDocumentFrequency, references: Sequence[Sequence[str]], samples: Sequence[Sequence[str]]
) -> np.ndarray:
    """Score each clip's tokenized samples against its references, and return the scores in one row.

    Every clip must have a reference. A score is the same to the last bit, whatever else is asked for with it.
    """
    groups = list(chain.from_iterable(zip(references, samples, strict=True)))
    hashes, starts, lengths = _hash_words(*_code_points(list(chain.from_iterable(groups))))
    return _score(hashes, starts, lengths, np.cumsum([0, *map(len, groups)]), *idf.arrays())


def _code_points(sentences: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the text with a space after each sentence, where each one ends, and a random number for each place."""
    text = np.frombuffer(" ".join([*sentences, ""]).encode("utf-32-le", "surrogatepass"), "<u4")
    sizes = np.fromiter(map(len, sentences), np.int64, len(sentences)) + 1
    return text, sizes.cumsum(), random_numbers(1 << int(sizes.max(initial=0)).bit_length())


@njit(cache=True)
def _hash_words(text: np.ndarray, ends: np.ndarray, randoms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `ngrams.hash_words`, which made the table of frequencies."""
    hashes, lengths = np.zeros(len(text) // 2 + 1, np.uint64), np.zeros(len(ends), np.int64)
    word, place, total = 0, np.uint64(0), np.uint64(0)
    for sentence in range(len(ends)):
        first = word
        for code in text[ends[sentence - 1] if sentence else 0 : ends[sentence]]:
            if code >= len(_IS_SPACE) or not _IS_SPACE[code]:
                total += randoms[place] * np.uint64(code + 1)
                place += np.uint64(1)
            elif place:
                hashes[word], word, place, total = total, word + 1, np.uint64(0), np.uint64(0)
        lengths[sentence] = word - first
    return hashes, lengths.cumsum() - lengths, lengths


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
    common = np.log(max(1, clips) / np.maximum(1, np.arange(_COMMON_FREQUENCIES))) ** 2
    for clip in range(0, len(bounds) - 1, 2):
        first, stop, references = bounds[clip], bounds[clip + 2], bounds[clip + 1] - bounds[clip]
        own_lengths = lengths[first:stop]
        distinct, rows, numbers, counts = _count(hashes, starts[first:stop], own_lengths)
        # The square of each n-gram's inverse document frequency.
        weights = np.full(len(distinct), common[1])
        for number in range(len(distinct)):
            bucket = distinct[number] >> np.uint64(shift)
            for at in range(np.uint64(buckets[bucket]), np.uint64(buckets[bucket + np.uint64(1)])):
                if known[at] == distinct[number]:
                    frequency = frequencies[at]
                    weights[number] = common[frequency] if frequency < len(common) else np.log(clips / frequency) ** 2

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
    while 1 << bits < 4 * most:
        bits += 1
    # Indices are unsigned, which spares Numba the check for negative ones.
    table, one = np.zeros(1 << bits, np.uint32), np.uint64(1)  # an n-gram's number plus one, by open addressing
    distinct, latest = np.empty(most, np.uint64), np.zeros(most, np.uint64)  # `latest` is its last entry plus one
    rows, numbers, counts = np.zeros(len(starts) * MAX_ORDER + 1, np.uint64), np.empty(most, np.uint64), np.zeros(most)
    found = filled = np.uint64(0)
    for sentence in range(len(starts)):
        words = hashes[starts[sentence] : starts[sentence] + lengths[sentence]]
        for order in range(MAX_ORDER):
            vector = sentence * MAX_ORDER + order
            for word in range(len(words) - order):
                key = np.uint64(0)  # as in `ngrams.hash_ngrams`
                for later in range(order + 1):
                    key = key * MULTIPLIER + words[np.uint64(word + order - later)]
                key = (key & ~ORDER_BITS) | np.uint64(order)
                slot = key >> np.uint64(64 - bits)
                while table[slot] and distinct[table[slot] - one] != key:
                    slot = (slot + one) & np.uint64(len(table) - 1)
                if not table[slot]:
                    distinct[found] = key
                    table[slot] = found = found + one
                number = table[slot] - one
                if latest[number] <= rows[vector]:
                    numbers[filled] = number
                    latest[number] = filled = filled + one
                counts[latest[number] - one] += 1
            rows[vector + 1] = filled
    return distinct[:found], rows, numbers, counts
