"""Minimum-Bayes-risk selection: the candidate with the best CIDEr-D against the model's own samples."""

from collections.abc import Sequence

import numpy as np

from reelcap.eval.cider import CiderD
from reelcap.eval.metrics.fluency import stops_mid_phrase
from reelcap.eval.metrics.frequencies import Frequencies
from reelcap.eval.text.tokenize import tokenize


def expected_ciders(
    samples: Sequence[str], candidates: Sequence[str], frequencies: Frequencies, lang: str
) -> np.ndarray:
    """Each raw candidate's CIDEr-D with the samples as references. One that is a sample is not its own reference."""
    tokens = {text: tokenize(text, lang) for text in {*samples, *candidates}}
    references, sentences = ([tokens[text] for text in texts] for texts in (samples, candidates))
    distinct = list(dict.fromkeys(sentences))
    cider = CiderD({"samples": references} | {f" {text}": [text] for text in distinct}, frequencies)
    against_all = cider.score(["samples"] * len(sentences), sentences)
    against_itself = cider.score([f" {text}" for text in sentences], sentences)
    is_sample = np.isin(sentences, references)
    return (len(samples) * against_all - is_sample * against_itself) / np.maximum(1, len(samples) - is_sample)


def choose(samples: Sequence[str], candidates: Sequence[str], frequencies: Frequencies, lang: str) -> str:
    """The first of the best candidates. One that stops mid-phrase is taken only if all do."""
    whole = [text for text in dict.fromkeys(candidates) if not stops_mid_phrase(text, lang)] or candidates
    return whole[int(expected_ciders(samples, whole, frequencies, lang).argmax())]
