"""Phrases that a caption repeats, and phrases that a model says for too many clips. Sentences are tokenized."""

from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import nsmallest
from itertools import pairwise
from typing import NamedTuple

_PHRASE_WORDS = (2, 3)
_CANDIDATES = 30
# A phrase is overused if it is in under the first share of the references, and over the second of the captions.
RARE_SHARE, TOLERATED_SHARE = 0.05, 0.25


class StockPhrase(NamedTuple):
    phrase: str
    share: float  # of the captions that have it
    reference_share: float

    @property
    def overuse(self) -> float:
        """The share of the captions that have a rare phrase, beyond those that are tolerated."""
        return max(0.0, self.share - TOLERATED_SHARE) if self.reference_share < RARE_SHARE else 0.0


def repetition(sentence: str) -> float:
    """The share of the bigrams that repeat an earlier one."""
    bigrams = list(pairwise(sentence.split()))
    return 1 - len(set(bigrams)) / len(bigrams) if bigrams else 0.0


def stock_phrase(sentences: Sequence[str], references: Iterable[str]) -> StockPhrase:
    """Of the commonest phrases that captions share, the most overused, or else the furthest above the references."""
    counts = Counter(phrase for sentence in sentences for phrase in phrases(sentence.split()))
    common = nsmallest(_CANDIDATES, (own for own in counts if counts[own] > 1), key=lambda own: (-counts[own], own))
    padded, found, total = [f" {phrase} " for phrase in common], Counter[str](), 0
    for reference in references:
        found.update(filter(f" {reference} ".__contains__, padded))
        total += 1
    shares = [StockPhrase(own, counts[own] / len(sentences), found[f" {own} "] / total) for own in common]
    return max([StockPhrase("", 0.0, 0.0), *shares], key=lambda one: (one.overuse, one.share - one.reference_share))


def phrases(words: Sequence[str]) -> set[str]:
    return {" ".join(words[at : at + size]) for size in _PHRASE_WORDS for at in range(len(words) - size + 1)}
