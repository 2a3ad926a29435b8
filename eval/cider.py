"""CIDEr-D, for scores, rewards, the bootstrap and minimum-risk decoding."""

from collections.abc import Mapping, Sequence

import numpy as np

from reelcap.eval.metrics.arrays import HashIndex
from reelcap.eval.metrics.ngrams import MAX_ORDER, NGramIndex, NGrams, count_ngrams, hash_words

MAX_SCORE = 10
LENGTH_SIGMA = 6.0  # of the Gaussian penalty for a length other than the reference's
_BLOCK_ROWS = 2**15  # looked up at once, which bounds the memory


class InverseDocumentFrequency:
    """Weighs an n-gram by how few of a corpus's `clips` have it. One that is not in the sorted `hashes` counts once."""

    def __init__(self, hashes: np.ndarray, frequencies: np.ndarray, clips: int) -> None:
        self._index, self._weights, self._rarest = HashIndex(hashes), np.log(clips / frequencies), np.log(clips)

    def weigh(self, ngrams: NGrams) -> np.ndarray:
        """Return the weight of each row's n-gram."""
        hashes, weights = ngrams.hashes(), np.full(len(ngrams.keys), self._rarest)
        for start in range(0, len(hashes), _BLOCK_ROWS):
            rows, found = self._index.find(hashes[start : start + _BLOCK_ROWS])
            weights[start + rows] = self._weights.take(found)
        return weights


class CiderD:
    """Scores sentences on pycocoevalcap's 0 to 10 scale, against fixed references.

    `references` maps a clip's id to its tokenized sentences, and clips without any are left out. They also give the
    document frequencies, unless `idf` does. Scoring changes nothing in the object, so threads can share it, and
    processes can share its arrays.
    """

    def __init__(self, references: Mapping[str, Sequence[str]], idf: InverseDocumentFrequency | None = None) -> None:
        self.index = index = NGramIndex(references)
        self._idf = idf or InverseDocumentFrequency(*index.ngrams.document_frequencies(), len(index.clips.sizes))
        self._inverse_norms = _inverse_norms(index.ngrams, self._idf.weigh(index.ngrams))

    def score(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        """Score each tokenized sentence against the references of the clip at the same place in `ids`.

        Raises ReelcapError for a clip without references.
        """
        clips, words = self.index.clips.number(ids, sentences), hash_words(sentences)
        ngrams = count_ngrams(words, clips)
        idf, vectors = self._idf.weigh(ngrams), ngrams.vectors()
        weights = idf**2 * _inverse_norms(ngrams, idf).take(vectors)
        # An n-gram that every clip has weighs nothing, and has the most matches.
        rows, references, reference_counts = self.index.match(ngrams.keys * (idf > 0))

        # Each match adds a term to the clipped cosine similarity of a sentence and a reference, in one order.
        terms = weights.take(rows) * (np.minimum(ngrams.counts.take(rows), reference_counts) * reference_counts)
        terms *= self._inverse_norms.take(references * MAX_ORDER + ngrams.orders().take(rows))
        owners = (vectors // MAX_ORDER).take(rows)
        length_gaps = words.lengths.take(owners) - self.index.lengths.take(references)
        terms *= np.exp(length_gaps**2 * (-0.5 / LENGTH_SIGMA**2))
        return MAX_SCORE * np.bincount(owners, terms, len(ids)) / (MAX_ORDER * self.index.clips.sizes[clips])

    def score_against_itself(self, sentences: Sequence[str]) -> np.ndarray:
        """What each tokenized sentence earns from a copy of itself: full marks for each order that has any weight."""
        ngrams = count_ngrams(hash_words(sentences), clips=np.zeros(len(sentences), int))
        has_weight = _inverse_norms(ngrams, self._idf.weigh(ngrams)).reshape(-1, MAX_ORDER) > 0
        return MAX_SCORE * has_weight.mean(axis=1)


def _inverse_norms(ngrams: NGrams, idf: np.ndarray) -> np.ndarray:
    """One over the norm of each sentence's TF-IDF vector of each order, or 0 for a zero vector. Flat, by sentence."""
    norms = np.sqrt(np.bincount(ngrams.vectors(), (ngrams.counts * idf) ** 2, len(ngrams.clip_hashes) * MAX_ORDER))
    return np.divide(1, norms, out=np.zeros(len(norms)), where=norms > 0)
