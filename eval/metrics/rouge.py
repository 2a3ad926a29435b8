"""ROUGE-L as pycocoevalcap computes it."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from reelcap.eval.metrics.arrays import concatenate_ranges
from reelcap.eval.metrics.ngrams import ClipIndex, Words, hash_words

BETA = 1.2  # recall weighs this much more than precision


class RougeL:
    """Scores sentences from 0 to 1 against fixed references, which map a clip's id to its tokenized sentences.

    Unlike its other metrics, pycocoevalcap splits on single spaces here, so an empty sentence is one empty word.
    """

    def __init__(self, references: Mapping[str, Sequence[str]]) -> None:
        self._clips = ClipIndex(references)
        # A spare word after each reference keeps it apart from the next in `_common_subsequence_lengths`.
        self._words = hash_words([f"{text} " for text in chain.from_iterable(references.values())], keep_empty=True)

    def score(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        """Score each tokenized sentence against the references of the clip at the same place in `ids`."""
        clips, words = self._clips.number(ids, sentences), hash_words(sentences, keep_empty=True)
        longest_first = np.argsort(-words.lengths)
        words = Words(words.hashes, words.starts[longest_first], words.lengths[longest_first])
        pairs = self._clips.pair(clips[longest_first])
        widths = self._words.lengths[pairs.references]
        _, positions = concatenate_ranges(self._words.starts[pairs.references], widths)
        references = Words(self._words.hashes.take(positions), widths.cumsum() - widths, widths)

        common = _common_subsequence_lengths(words, references, np.add.reduceat(widths, pairs.starts))
        precision = np.maximum.reduceat(common, pairs.starts) / words.lengths
        recall = np.maximum.reduceat(common / (widths - 1), pairs.starts)
        scores = np.zeros(len(ids))
        scores[longest_first] = (1 + BETA**2) * precision * recall / np.where(recall, recall + BETA**2 * precision, 1)
        return scores


def _common_subsequence_lengths(sentences: Words, references: Words, spans: np.ndarray) -> np.ndarray:
    """The length of each reference's longest common subsequence with its sentence, by the bit-parallel algorithm.

    The sentences come longest first, and the references of sentence i are the next `spans[i]` words. One integer
    holds a row of every pair's table: it has a bit for each reference word, which is 0 where the row steps up.
    """
    is_word = np.ones(len(references.hashes), bool)
    is_word[references.starts + references.lengths - 1] = False  # the spare bit stops a carry
    row = word_bits = _to_integer(is_word)
    for position in range(sentences.lengths.max(initial=0)):
        starts = sentences.starts[sentences.lengths > position]
        wanted = sentences.hashes[starts + position].repeat(spans[: len(starts)])
        matches = row & _to_integer(wanted == references.hashes[: len(wanted)])
        row = ((row + matches) | (row ^ matches)) & word_bits
    steps = np.frombuffer((row ^ word_bits).to_bytes(len(is_word) // 8 + 1, "little"), np.uint8)
    return np.add.reduceat(np.unpackbits(steps, bitorder="little"), references.starts, dtype=np.int64)


def _to_integer(bits: np.ndarray) -> int:
    return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")
