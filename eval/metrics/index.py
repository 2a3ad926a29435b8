"""The references of many clips, laid out so that a batch of sentences is compared with its own in one pass."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.eval.metrics.arrays import HashIndex, concatenate_ranges
from reelcap.eval.metrics.ngrams import count_ngrams, hash_words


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


def by_position(references: Sequence[Sequence[str]]) -> dict[str, Sequence[str]]:
    """Give ids to lists of references that have none."""
    return {str(position): sentences for position, sentences in enumerate(references)}
