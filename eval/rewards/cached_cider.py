"""CIDEr-D against references that come with each request. The vectors of recent clips' references are kept."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reelcap.eval.cider import Matches, inverse_norms, summed_scores
from reelcap.eval.frequencies import InverseDocumentFrequency
from reelcap.eval.metrics.arrays import HashIndex
from reelcap.eval.metrics.ngrams import MAX_ORDER, count_ngrams, hash_words

CACHE_BYTES = 80_000_000  # about 7,000 clips with 20 captions each
_OBJECT_BYTES = 1000  # what Python adds to a clip's arrays


class _Vectors(NamedTuple):
    """One clip's references. The first three have a row for each different n-gram of each reference."""

    keys: np.ndarray
    references: np.ndarray
    counts: np.ndarray
    inverse_norms: np.ndarray  # [references * MAX_ORDER]
    lengths: np.ndarray  # [references]

    @property
    def size(self) -> int:
        return _OBJECT_BYTES + sum(array.nbytes for array in self)


class CachedCiderD:
    """`tokenize` is applied to a raw reference. A score is the same to the last bit, whatever the cache holds."""

    def __init__(self, idf: InverseDocumentFrequency, tokenize: Callable[[str], str], cache_bytes: int) -> None:
        self._idf, self._tokenize, self._room = idf, tokenize, cache_bytes
        self._cache: OrderedDict[tuple[str, int], _Vectors] = OrderedDict()

    def score(self, ids: Sequence[str], sentences: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
        """Score each tokenized sentence against the raw references at its place, which must not be empty."""
        if not ids:
            return np.zeros(0)
        by_clip = dict(zip(ids, references, strict=True))
        vectors, places = self._vectors(by_clip), {clip_id: place for place, clip_id in enumerate(by_clip)}
        keys, in_clip, counts, norms, lengths = map(np.concatenate, zip(*vectors, strict=True))
        clips, sizes = np.array([places[clip_id] for clip_id in ids]), np.array(list(map(len, by_clip.values())))

        words = hash_words(sentences)
        ngrams = count_ngrams(words, _clip_numbers(list(by_clip))[clips])
        found, rows = HashIndex(ngrams.keys).find(keys)
        first_references = (sizes.cumsum() - sizes)[clips].take(ngrams.sentences)
        matches = Matches(rows, first_references.take(rows) + in_clip.take(found), counts.take(found))
        return summed_scores(ngrams, words.lengths, self._idf.weigh(ngrams), matches, norms, lengths) / sizes[clips]

    def _vectors(self, references: Mapping[str, Sequence[str]]) -> list[_Vectors]:
        keys = {clip_id: (clip_id, hash(tuple(own))) for clip_id, own in references.items()}
        if new := {clip_id: own for clip_id, own in references.items() if keys[clip_id] not in self._cache}:
            for clip_id, vectors in zip(new, self._compute(new), strict=True):
                self._cache[keys[clip_id]] = vectors
                self._room -= vectors.size
        for key in keys.values():
            self._cache.move_to_end(key)
        wanted = [self._cache[key] for key in keys.values()]
        while self._room < 0:
            self._room += self._cache.popitem(last=False)[1].size
        return wanted

    def _compute(self, references: Mapping[str, Sequence[str]]) -> Iterator[_Vectors]:
        """Count all the clips' n-grams in one pass, and give each clip its own copy of its rows."""
        sizes = list(map(len, references.values()))
        words = hash_words([self._tokenize(text) for own in references.values() for text in own])
        ngrams = count_ngrams(words, _clip_numbers(list(references)).repeat(sizes))
        norms = inverse_norms(ngrams, self._idf.weigh(ngrams))
        owners = np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))).repeat(sizes).take(ngrams.sentences)
        by_clip = np.split(owners.argsort(kind="stable"), np.bincount(owners, minlength=len(sizes)).cumsum()[:-1])
        for rows, (first, stop) in zip(by_clip, pairwise([0, *np.cumsum(sizes).tolist()]), strict=True):
            yield _Vectors(
                keys=ngrams.keys.take(rows),
                references=ngrams.sentences.take(rows) - first,
                counts=ngrams.counts.take(rows),
                inverse_norms=norms[first * MAX_ORDER : stop * MAX_ORDER].copy(),
                lengths=words.lengths[first:stop].copy(),
            )


def _clip_numbers(ids: Sequence[str]) -> np.ndarray:
    """Number clips by their ids alone, so that keys from different requests and processes agree."""
    digests = (blake2b(clip_id.encode(errors="surrogatepass"), digest_size=8).digest() for clip_id in ids)
    return np.frombuffer(b"".join(digests), "<u8")
