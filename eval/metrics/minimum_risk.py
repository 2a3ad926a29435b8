"""Minimum-Bayes-risk selection: the candidate with the best CIDEr-D against the model's own samples."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from reelcap.base.files import Document
from reelcap.eval.cider import CiderD
from reelcap.eval.frequencies import InverseDocumentFrequency
from reelcap.eval.metrics.arrays import HashIndex
from reelcap.eval.metrics.fluency import stops_mid_phrase
from reelcap.eval.metrics.ngrams import count_ngrams, hash_ngrams, hash_words, with_end
from reelcap.eval.text.tokenize import tokenize

MAX_CAPTIONS = 50_000
FEWEST_FAMILIAR = 10_000  # n-grams. With fewer, most sound phrases are unfamiliar, and a penalty would only shorten
_ROUNDING = 1e-12  # scores closer than this are tied


class Frequencies(Document):
    """A model folder's document frequencies: in how many training clips each n-gram occurs."""

    FILE: ClassVar[str] = "frequencies.json"
    KIND: ClassVar[str] = "model folder that can choose among samples"

    clips: int
    counts: dict[str, int]  # an n-gram that is not here weighs as one that a single clip has

    @classmethod
    def count(cls, references: Iterable[Sequence[str]], lang: str) -> Self:
        """Count from each clip's raw captions, and stop after the clip that reaches MAX_CAPTIONS."""
        sentences, sizes = list[str](), []
        for captions in references:
            sentences += [with_end(tokenize(caption, lang)) for caption in captions]
            sizes.append(len(captions))
            if len(sentences) >= MAX_CAPTIONS:
                break
        words = hash_words(sentences)
        shared, frequencies = count_ngrams(words, np.arange(len(sizes)).repeat(sizes)).document_frequencies()

        # The file spells its n-grams out, so find one place where each occurs.
        hashes, fits = hash_ngrams(words)
        occurrences, found = HashIndex(shared).find(hashes[fits])
        places = np.zeros((len(shared), 2), int)
        places[found] = np.argwhere(fits)[occurrences]
        text = " ".join(sentences).split()
        spelled = (" ".join(text[start : start + order + 1]) for order, start in places.tolist())
        return cls(clips=len(sizes), counts=dict(sorted(zip(spelled, frequencies.tolist(), strict=True))))

    def unfamiliar(self, tokenized: str) -> int:
        """How many of a sentence's pairs and triples of words no two clips have. Its end counts as a word."""
        words = with_end(tokenized).split()
        spans = (words[at : at + size] for size in (2, 3) for at in range(len(words) - size + 1))
        return sum(" ".join(span) not in self.counts for span in spans)

    @cached_property
    def idf(self) -> InverseDocumentFrequency:
        words = hash_words(list(self.counts))
        hashes = hash_ngrams(words)[0][words.lengths - 1, words.starts]
        ranking = hashes.argsort()
        frequencies = np.array(list(self.counts.values()))[ranking]
        return InverseDocumentFrequency(HashIndex(hashes[ranking]), frequencies, self.clips)


def expected_ciders(
    samples: Sequence[str], candidates: Sequence[str], frequencies: Frequencies, lang: str
) -> np.ndarray:
    """Each raw candidate's CIDEr-D with the samples as references. One that is a sample is not its own reference."""
    tokens = {text: tokenize(text, lang) for text in {*samples, *candidates}}
    references, sentences = [tokens[text] for text in samples], [tokens[text] for text in candidates]
    cider = CiderD({"samples": references}, frequencies.idf)
    summed = len(samples) * cider.score(["samples"] * len(sentences), sentences)
    is_sample = np.isin(sentences, references)
    return (summed - is_sample * cider.score_against_itself(sentences)) / np.maximum(1, len(samples) - is_sample)


def choose(
    samples: Sequence[str], candidates: Sequence[str], frequencies: Frequencies, lang: str, penalty: float = 0.0
) -> str:
    """Return the first of the best candidates. One that stops mid-phrase is taken only if all do.

    Each unfamiliar phrase costs a candidate the share `penalty` of its score.
    """
    whole = [text for text in dict.fromkeys(candidates) if not stops_mid_phrase(text, lang)] or candidates
    scores = expected_ciders(samples, whole, frequencies, lang)
    if penalty and len(frequencies.counts) >= FEWEST_FAMILIAR:
        scores = scores * (1 - penalty) ** np.array([frequencies.unfamiliar(tokenize(text, lang)) for text in whole])
    return whole[int(np.argmax(scores >= scores.max() - _ROUNDING))]
