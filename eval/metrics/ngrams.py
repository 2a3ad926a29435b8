"""Counting the n-grams of many sentences at once, and finding them in the references of their clips.

Words and n-grams stand as 62-bit hashes, so there is no vocabulary to share or to grow. The chance that an n-gram is
taken for one of a million others is 2e-13.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import shake_128
from itertools import chain
from typing import NamedTuple

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.eval.metrics.arrays import HashIndex, concatenate_ranges, find_runs, sizes_from_stops, sort_hashes

MAX_ORDER = 4
END_MARKER = "END"  # tokens are lower case, so no caption can produce it
_BLOCK_SENTENCES = 500  # hashed at once, so that the arrays of their characters fit in the processor's cache
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying loses no bits
ORDER_BITS = np.uint64(MAX_ORDER - 1)  # the lowest bits of a hash hold the n-gram's length less one


def with_end(tokenized: str) -> str:
    return f"{tokenized} {END_MARKER}"


class Words(NamedTuple):
    """The words of many sentences, one sentence after another."""

    hashes: np.ndarray  # [words]
    starts: np.ndarray  # [sentences]
    lengths: np.ndarray  # [sentences]


class NGrams(NamedTuple):
    """A row for each different n-gram of each sentence, sorted by `keys` and then by `sentences`."""

    keys: np.ndarray  # [rows] the n-gram's hash plus its clip's, so equal only within a clip
    sentences: np.ndarray  # [rows]
    counts: np.ndarray  # [rows] occurrences in that sentence
    clip_hashes: np.ndarray  # [sentences]

    def hashes(self) -> np.ndarray:
        return self.keys - self.clip_hashes.take(self.sentences)

    def orders(self) -> np.ndarray:
        """0 for a unigram, up to 3."""
        return (self.keys & ORDER_BITS).view(np.int64)

    def vectors(self) -> np.ndarray:
        """Number each row by its sentence and order, as a cell of a flat [sentences, MAX_ORDER] array."""
        return self.sentences * MAX_ORDER + self.orders()

    def document_frequencies(self, least: int = 2) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted hashes of the n-grams that `least` clips or more have, and how many clips have each."""
        hashes = np.sort(self.hashes().take(find_runs(self.keys)[0]))
        firsts, counts = find_runs(hashes)
        return hashes[firsts[counts >= least]], counts[counts >= least]


def hash_words(sentences: Sequence[str], *, keep_empty: bool = False) -> Words:
    """Hash the words that `str.split()` gives for each sentence, or with `keep_empty` those of `str.split(" ")`."""
    blocks = [
        _hash_block(sentences[start : start + _BLOCK_SENTENCES], keep_empty)
        for start in range(0, max(1, len(sentences)), _BLOCK_SENTENCES)
    ]
    hashes, lengths = map(np.concatenate, zip(*blocks, strict=True))
    return Words(hashes, lengths.cumsum() - lengths, lengths)


def _hash_block(sentences: Sequence[str], keep_empty: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the words' hashes, and the number of words in each sentence."""
    # Making a Python string of each word would take longer than all the scoring.
    text = np.frombuffer(" ".join([*sentences, ""]).encode("utf-32-le", "surrogatepass"), "<u4")
    is_space = text == ord(" ") if keep_empty else np.char.isspace(text.view("<U1"))
    ends = is_space.nonzero()[0] + 1
    sizes = sizes_from_stops(ends)  # of each word with the space after it

    # A word's hash is the sum of its code points, each times a fixed random number for its place in the word.
    terms = random_numbers(int(sizes.max(initial=0))).take(np.arange(len(text)) - (ends - sizes).repeat(sizes))
    terms *= (text + 1) * ~is_space
    hashes = np.add.reduceat(terms, ends - sizes)
    if not keep_empty:
        hashes, ends = hashes[sizes > 1], ends[sizes > 1]

    sentence_ends = (np.fromiter(map(len, sentences), np.int64, len(sentences)) + 1).cumsum()
    return hashes, sizes_from_stops(ends.searchsorted(sentence_ends, side="right"))


def hash_ngrams(words: Words) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash of the n-gram of each order that starts at each word, and whether it ends within the sentence.

    Both are [MAX_ORDER, words].
    """
    hashes = words.hashes[None].repeat(MAX_ORDER, axis=0)
    for order in range(1, MAX_ORDER):
        hashes[order, :-1] += hashes[order - 1, 1:] * MULTIPLIER
    orders = np.arange(MAX_ORDER, dtype=np.uint8)[:, None]
    hashes &= ~ORDER_BITS
    hashes |= orders
    return hashes, orders < (words.starts + words.lengths).repeat(words.lengths) - np.arange(len(words.hashes))


def count_ngrams(words: Words, clips: np.ndarray) -> NGrams:
    """Count the n-grams of each sentence. `clips` has the number of the clip that each sentence describes."""
    clip_hashes = (clips.astype(np.uint64) * MULTIPLIER) & ~ORDER_BITS
    keys, fits = hash_ngrams(words)
    keys += clip_hashes.repeat(words.lengths)
    keys, positions = sort_hashes(keys[fits])
    sentences = np.arange(len(clips), dtype=np.int32).repeat(words.lengths)[None].repeat(MAX_ORDER, axis=0)
    sentences = sentences[fits].take(positions)
    firsts, counts = find_runs(keys, sentences)
    return NGrams(keys.take(firsts), sentences.take(firsts), counts.astype(np.int32), clip_hashes)


@lru_cache
def random_numbers(count: int) -> np.ndarray:
    """The first numbers of a sequence that is the same in every process."""
    return np.frombuffer(shake_128().digest(8 * count), "<u8")


class Pairs(NamedTuple):
    sentences: np.ndarray  # [pairs] ascending
    references: np.ndarray  # [pairs]
    starts: np.ndarray  # [sentences] each one's first pair


class ClipIndex:
    """Numbers the clips that have references, and their references clip by clip.

    Raises ReelcapError if no clip has any.
    """

    def __init__(self, references: Mapping[str, Sequence[str]]) -> None:
        sizes = {clip_id: len(sentences) for clip_id, sentences in references.items() if sentences}
        if not sizes:
            raise ReelcapError("Scoring needs at least one clip with a reference caption.")
        self._numbers = {clip_id: number for number, clip_id in enumerate(sizes)}
        self.sizes = np.array(list(sizes.values()))
        self._starts = self.sizes.cumsum() - self.sizes

    def number(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        """Return the number of each sentence's clip. Raises ReelcapError for a clip without references."""
        if len(ids) != len(sentences):
            raise ValueError(f"{len(ids)} ids were given for {len(sentences)} sentences")
        try:
            return np.fromiter(map(self._numbers.__getitem__, ids), np.int64, len(ids))
        except KeyError as error:
            raise ReelcapError(f"Clip {error} has no reference captions to score against.") from None

    def pair(self, clips: np.ndarray) -> Pairs:
        """Pair each sentence with each reference of its clip, given the clips' numbers."""
        sizes = self.sizes[clips]
        return Pairs(*concatenate_ranges(self._starts[clips], sizes), starts=sizes.cumsum() - sizes)


class NGramIndex:
    """An inverted index of the references' n-grams, for CIDEr-D and BLEU. Matching adds nothing to it."""

    def __init__(self, references: Mapping[str, Sequence[str]]) -> None:
        self.clips = ClipIndex(references)
        words = hash_words(list(chain.from_iterable(references.values())))
        self.lengths = words.lengths
        self.ngrams = count_ngrams(words, np.arange(len(self.clips.sizes)).repeat(self.clips.sizes))
        self._keys = HashIndex(self.ngrams.keys)

    def match(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Find n-grams, given by their `NGrams.keys`, in the references of their clips.

        Returns the position in `keys`, the reference, and the count in that reference, for each match.
        """
        rows, found = self._keys.find(keys)
        return rows, self.ngrams.sentences.take(found).astype(np.int64), self.ngrams.counts.take(found)
