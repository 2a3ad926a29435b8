"""Counting the n-grams of many sentences at once, with NumPy alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

MAX_ORDER = 4
LENGTH_SIGMA = 6.0  # of CIDEr-D's length penalty


class Grams(NamedTuple):
    """The n-grams of one order, numbered from 0 in the lexical order of their words' numbers."""

    starts: np.ndarray  # [occurrences] the position of the first word
    numbers: np.ndarray  # [occurrences] ascending
    gram: np.ndarray  # [pairs] each n-gram with each sentence that has it, ascending
    sentence: np.ndarray  # [pairs] ascending within an n-gram
    times: np.ndarray  # [pairs]


def split_words(sentences: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """Return all the words in one list, and where each sentence starts in it."""
    words: list[str] = []
    offsets = [0]
    for sentence in sentences:
        words += sentence.split()
        offsets.append(len(words))
    return words, np.array(offsets, np.int64)


def number_words(words: Sequence[str]) -> tuple[np.ndarray, dict[str, int]]:
    """Number the words in order of first appearance."""
    vocabulary: dict[str, int] = defaultdict(count().__next__)
    return np.fromiter(map(vocabulary.__getitem__, words), np.int64, len(words)), dict(vocabulary)


def count_ngrams(words: np.ndarray, offsets: np.ndarray) -> Iterator[Grams]:
    """Each order in turn. A stable sort by the word before each n-gram puts those of the next order in order."""
    # NumPy sorts 16-bit keys in linear time.
    words = words.astype(np.min_scalar_type(words.max(initial=0)))
    sentence_at = np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))
    continues = ~changes(sentence_at)
    starts, numbers = np.arange(len(words)), np.zeros(len(words), np.int64)
    for order in range(MAX_ORDER):
        if order > 0:
            fits = continues[starts]
            starts, numbers = starts[fits] - 1, numbers[fits]
        first_words = words[starts]
        ranking = np.argsort(first_words, kind="stable")
        starts, new = starts[ranking], changes(first_words[ranking], numbers[ranking])
        numbers, sentences = np.cumsum(new) - 1, sentence_at[starts]
        pairs = np.flatnonzero(new | changes(sentences))
        yield Grams(starts, numbers, numbers[pairs], sentences[pairs], np.diff(pairs, append=len(starts)))


def changes(*columns: np.ndarray) -> np.ndarray:
    """Whether each row differs from the one before it. The first does."""
    differs = np.ones(len(columns[0]), bool)
    differs[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return differs
