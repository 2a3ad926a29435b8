"""BLEU-4 and ROUGE-L of single sentences against fixed references, with compiled inner loops."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, repeat

import numba
import numpy as np

from reelcap.eval.metrics.bleu import bleu_from_statistics
from reelcap.eval.metrics.ngrams import MAX_ORDER
from reelcap.eval.metrics.rouge import BETA


class _NumberedReferences:
    """Tokenised references as flat arrays of word numbers, which processes can share. Scoring adds nothing to them."""

    separator: str | None

    def __init__(self, references: Mapping[str, Sequence[str]]) -> None:
        texts = list(chain.from_iterable(references.values()))
        vocabulary = dict.fromkeys(word for text in texts for word in text.split(self.separator))
        self._clip_numbers = {clip_id: number for number, clip_id in enumerate(references)}
        self._word_numbers = {word: number for number, word in enumerate(vocabulary)}
        self._clip_offsets = np.cumsum([0, *map(len, references.values())])
        self._words, self._word_offsets = self._number(texts)

    def _compare(self, compare: Callable[..., np.ndarray], ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        clips = np.fromiter(map(self._clip_numbers.__getitem__, ids), np.int64, len(ids))
        # Shared arrays are read-only, and Numba would compile a second copy of the loop for writable ones.
        self._words.flags.writeable = self._word_offsets.flags.writeable = False
        first, end = self._clip_offsets[clips], self._clip_offsets[clips + 1]
        return compare(self._words, self._word_offsets, first, end, *self._number(sentences))

    def _number(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """All the words, -1 for those of no reference, and where each text starts among them."""
        split = [text.split(self.separator) for text in texts]
        words = np.fromiter(map(self._word_numbers.get, chain.from_iterable(split), repeat(-1)), np.int32)
        return words, np.cumsum([0, *map(len, split)])


class SentenceBleu4(_NumberedReferences):
    separator = None

    def score(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        return bleu_from_statistics(self._compare(_bleu_statistics, ids, sentences))[:, -1]


class SentenceRougeL(_NumberedReferences):
    separator = " "

    def score(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        return self._compare(_rouge_l, ids, sentences)


@numba.njit(cache=True, nogil=True)
def _bleu_statistics(
    known: np.ndarray, starts: np.ndarray, first: np.ndarray, end: np.ndarray, words: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """The rows of `bleu.bleu_statistics`. Sentence i's references are numbered from `first[i]` to before `end[i]`."""
    statistics = np.zeros((len(first), 2 * MAX_ORDER + 1), np.int64)
    for row in range(len(first)):
        sentence = words[offsets[row] : offsets[row + 1]]
        length, closest = len(sentence), 1 << 30
        most = np.zeros((length, MAX_ORDER), np.int64)
        for number in range(first[row], end[row]):
            reference = known[starts[number] : starts[number + 1]]
            np.maximum(most, _occurrences(sentence, reference, False), most)
            if (abs(len(reference) - length), len(reference)) < (abs(closest - length), closest):
                closest = len(reference)
        # An n-gram's k-th occurrence matches if some reference has at least k.
        earlier = _occurrences(sentence, sentence, True)
        for order in range(MAX_ORDER):
            for start in range(length - order):
                statistics[row, order] += earlier[start, order] < most[start, order]
                statistics[row, MAX_ORDER + order] += 1
        statistics[row, -1] = closest
    return statistics


@numba.njit(cache=True, nogil=True)
def _occurrences(sentence: np.ndarray, text: np.ndarray, only_earlier: bool) -> np.ndarray:
    """How often `text` holds the n-gram of each order that begins at each word of the sentence."""
    counts = np.zeros((len(sentence), MAX_ORDER), np.int64)
    for start in range(len(sentence)):
        for other in range(start if only_earlier else len(text)):
            for order in range(min(MAX_ORDER, len(sentence) - start, len(text) - other)):
                if sentence[start + order] != text[other + order]:
                    break
                counts[start, order] += 1
    return counts


@numba.njit(cache=True, nogil=True)
def _rouge_l(
    known: np.ndarray, starts: np.ndarray, first: np.ndarray, end: np.ndarray, words: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    scores = np.zeros(len(first))
    for row in range(len(first)):
        sentence = words[offsets[row] : offsets[row + 1]]
        precision = recall = 0.0
        for number in range(first[row], end[row]):
            reference = known[starts[number] : starts[number + 1]]
            common = _common_subsequence_length(sentence, reference)
            precision = max(precision, common / len(sentence))
            recall = max(recall, common / len(reference))
        if precision > 0:
            scores[row] = (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)
    return scores


@numba.njit(cache=True, nogil=True)
def _common_subsequence_length(sentence: np.ndarray, reference: np.ndarray) -> int:
    lengths = np.zeros(len(sentence), np.int64)
    longest = 0
    for word in reference:
        diagonal = longest = 0
        for position in range(len(sentence)):
            above = lengths[position]
            longest = max(longest, above, diagonal + (sentence[position] == word))
            diagonal, lengths[position] = above, longest
    return longest
