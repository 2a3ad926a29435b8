"""CIDEr-D as a reward."""

from collections.abc import Sequence

import numpy as np

from reelcap.eval.cider import MAX_SCORE, CiderD
from reelcap.eval.metrics.ngrams import MAX_ORDER
from reelcap.eval.references import References
from reelcap.eval.rewards.base import Reward, Samples

END_MARKER = "END"  # tokens are lower case, so no caption can produce it


class CiderWithEnd(Reward):
    """CIDEr-D from 0 to 10, with the end of a sentence counted as a word.

    Without that word, a caption that breaks off at "with a" earns the n-grams of many endings and pays for none.
    """

    def __init__(self, references: References) -> None:
        self._cider = CiderD({clip_id: _with_ends(texts) for clip_id, texts in references.tokenized.items()})

    def score(self, samples: Samples) -> np.ndarray:
        pairs = zip(samples.tokenized, samples.ended, strict=True)
        return self._cider.score(samples.ids, [f"{text} {END_MARKER}" if ended else text for text, ended in pairs])

    def consensus(self, clip_id: str, tokenized: Sequence[str]) -> np.ndarray:
        """The reward of each of a clip's references against the others alone."""
        sentences = _with_ends(tokenized)
        summed = self._cider.score([clip_id] * len(sentences), sentences) * len(sentences)
        # A sentence earns full marks from itself for each order of n-gram that it has.
        own = MAX_SCORE / MAX_ORDER * np.minimum(MAX_ORDER, [len(sentence.split()) for sentence in sentences])
        return np.maximum(summed - own, 0) / max(1, len(sentences) - 1)


def _with_ends(sentences: Sequence[str]) -> list[str]:
    return [f"{sentence} {END_MARKER}" for sentence in sentences]
