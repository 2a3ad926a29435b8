"""Minimum-Bayes-risk selection: the candidate with the best CIDEr-D against the model's own samples."""

from collections.abc import Sequence

import numpy as np

from reelcap.eval.cider import CiderD
from reelcap.eval.metrics.fluency import stops_mid_phrase
from reelcap.eval.metrics.frequencies import Frequencies
from reelcap.eval.text.tokenize import tokenize

_ROUNDING = 1e-12  # scores closer than this are tied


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


def choose(samples: Sequence[str], candidates: Sequence[str], frequencies: Frequencies, lang: str) -> str:
    """Return the first of the best candidates. One that stops mid-phrase is taken only if all do."""
    whole = [text for text in dict.fromkeys(candidates) if not stops_mid_phrase(text, lang)] or candidates
    scores = expected_ciders(samples, whole, frequencies, lang)
    return whole[int(np.argmax(scores >= scores.max() - _ROUNDING))]
