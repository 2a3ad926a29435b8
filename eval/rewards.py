"""Rewards for self-critical training."""

from collections.abc import Mapping, Sequence

import numpy as np

from reelcap.eval.cider import CiderD
from reelcap.eval.tokenize import tokenize

# Tokens are lower case, so no caption can produce this one.
END_MARKER = "END"


class CiderReward:
    """CIDEr-D of raw sentences against raw training captions, with the end of a sentence counted as a word.

    Without that word, a caption that breaks off at "with a" earns the n-grams of many endings and pays for none.
    A clip without captions gives a reward of 0, and is no document in the frequencies.
    """

    def __init__(self, references: Mapping[str, Sequence[str]], lang: str = "en") -> None:
        self._lang = lang
        self._uncaptioned = {clip_id for clip_id, captions in references.items() if not captions}
        self._cider = CiderD(
            {clip_id: [self._tokens(text, True) for text in texts] for clip_id, texts in references.items() if texts}
        )

    def __call__(self, ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool]) -> np.ndarray:
        """Return float32 rewards from 0 to 10. `ended` is false for a sentence cut off at the length limit."""
        tokenised = [self._tokens(sentence, has_end) for sentence, has_end in zip(sentences, ended, strict=True)]
        scored = [row for row, clip_id in enumerate(ids) if clip_id not in self._uncaptioned]
        rewards = np.zeros(len(ids), np.float32)
        rewards[scored] = self._cider.score([ids[row] for row in scored], [tokenised[row] for row in scored])
        return rewards

    def consensus(self, clip_id: str, references: Sequence[str]) -> np.ndarray:
        """The reward of each of a clip's references against the others alone."""
        tokenised = [self._tokens(caption, True) for caption in references]
        # A sentence earns 2.5 from itself for each length of n-gram that it has.
        own = 2.5 * np.minimum(4, [len(tokens.split()) for tokens in tokenised])
        summed = self._cider.score([clip_id] * len(tokenised), tokenised) * len(tokenised)
        return np.maximum(summed - own, 0) / max(1, len(tokenised) - 1)

    def _tokens(self, sentence: str, ended: bool) -> str:
        tokens = tokenize(sentence, self._lang)
        return f"{tokens} {END_MARKER}" if ended else tokens
