"""CIDEr-D, for scores, rewards, the bootstrap and minimum-risk decoding."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from reelcap.eval.frequencies import InverseDocumentFrequency
from reelcap.eval.metrics.arrays import HashIndex
from reelcap.eval.metrics.ngrams import MAX_ORDER, NGramIndex, NGrams, count_ngrams, hash_words

MAX_SCORE = 10
LENGTH_SIGMA = 6.0  # of the Gaussian penalty for a length other than the reference's


class Matches(NamedTuple):
    """An entry for each n-gram that a sentence shares with one of its references."""

    rows: np.ndarray  # of the sentences' `NGrams`
    references: np.ndarray
    counts: np.ndarray  # in that reference


class CiderD:
    """Scores sentences on pycocoevalcap's 0 to 10 scale, against fixed references.

    `references` maps a clip's id to its tokenized sentences, and clips without any are left out. They also give the
    document frequencies, unless `idf` does. Scoring changes nothing in the object, so threads can share it.
    """

    def __init__(self, references: Mapping[str, Sequence[str]], idf: InverseDocumentFrequency | None = None) -> None:
        self.index = index = NGramIndex(references)
        if idf is None:
            hashes, frequencies = index.ngrams.document_frequencies()
            idf = InverseDocumentFrequency(HashIndex(hashes), frequencies, len(index.clips.sizes))
        self._idf, self._inverse_norms = idf, inverse_norms(index.ngrams, idf.weigh(index.ngrams))

    def score(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        """Score each tokenized sentence against the references of the clip at the same place in `ids`.

        Raises ReelcapError for a clip without references.
        """
        clips, words = self.index.clips.number(ids, sentences), hash_words(sentences)
        ngrams = count_ngrams(words, clips)
        idf = self._idf.weigh(ngrams)
        # An n-gram that every clip has weighs nothing, and has the most matches.
        matches = Matches(*self.index.match(ngrams.keys * (idf > 0)))
        summed = summed_scores(ngrams, words.lengths, idf, matches, self._inverse_norms, self.index.lengths)
        return summed / self.index.clips.sizes[clips]

    def score_against_itself(self, sentences: Sequence[str]) -> np.ndarray:
        """What each tokenized sentence earns from a copy of itself: full marks for each order that has any weight."""
        ngrams = count_ngrams(hash_words(sentences), clips=np.zeros(len(sentences), int))
        has_weight = inverse_norms(ngrams, self._idf.weigh(ngrams)).reshape(-1, MAX_ORDER) > 0
        return MAX_SCORE * has_weight.mean(axis=1)


def summed_scores(
    ngrams: NGrams,
    lengths: np.ndarray,
    idf: np.ndarray,
    matches: Matches,
    reference_inverse_norms: np.ndarray,
    reference_lengths: np.ndarray,
) -> np.ndarray:
    """Add up each sentence's scores against its references. The first three arguments describe the sentences."""
    rows, references, counts = matches
    weights = idf**2 * inverse_norms(ngrams, idf).take(ngrams.vectors())
    # Each match adds a term to the clipped cosine similarity of a sentence and a reference, in one order.
    terms = weights.take(rows) * (np.minimum(ngrams.counts.take(rows), counts) * counts)
    terms *= reference_inverse_norms.take(references * MAX_ORDER + ngrams.orders().take(rows))
    owners = ngrams.sentences.take(rows).astype(np.int64)
    length_gaps = lengths.take(owners) - reference_lengths.take(references)
    terms *= np.exp(length_gaps**2 * (-0.5 / LENGTH_SIGMA**2))
    return MAX_SCORE * np.bincount(owners, terms, len(lengths)) / MAX_ORDER


def inverse_norms(ngrams: NGrams, idf: np.ndarray) -> np.ndarray:
    """One over the norm of each sentence's TF-IDF vector of each order, or 0 for a zero vector. Flat, by sentence."""
    norms = np.sqrt(np.bincount(ngrams.vectors(), (ngrams.counts * idf) ** 2, len(ngrams.clip_hashes) * MAX_ORDER))
    return np.divide(1, norms, out=np.zeros(len(norms)), where=norms > 0)
