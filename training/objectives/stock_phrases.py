"""A penalty on the pairs of words that recent samples use far more often than recent references do."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

import numpy as np
from pydantic import BaseModel, Field
from torch import distributed

from reelcap.eval.text.tokenize import tokenize_all

# A pair is free up to this share of the samples, or this multiple of its share of the references if that is more.
FREE_SHARE, FREE_MULTIPLE = 0.05, 1.5
DECAY, FORGOTTEN_SHARE = 0.9, 0.001
REFERENCES_COUNTED = 5  # of a clip


class PhraseShares(BaseModel):
    """Running means of the share of sentences that have each common pair. They belong in the checkpoint."""

    samples: dict[str, float] = Field(default_factory=dict)
    references: dict[str, float] = Field(default_factory=dict)


class StockPenalty:
    """`shares` is updated in place."""

    def __init__(self, shares: PhraseShares, lang: str) -> None:
        self.shares, self.lang = shares, lang

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """For each sentence, the sum over its pairs of the share of samples beyond what is free."""
        excess = {
            pair: share - max(FREE_SHARE, FREE_MULTIPLE * self.shares.references.get(pair, 0))
            for pair, share in self.shares.samples.items()
        }
        return np.array([sum(max(0, excess.get(pair, 0)) for pair in own) for own in self._pairs(texts)], np.float32)

    def observe(self, texts: Sequence[str], references: Iterable[Sequence[str]]) -> None:
        """Count the step of all workers, which must all call this."""
        wanted = [text for own in references for text in own[:REFERENCES_COUNTED]]
        own = [(Counter(chain(*self._pairs(side))), len(side)) for side in (texts, wanted)]
        everyones = [own] * distributed.get_world_size()
        distributed.all_gather_object(everyones, own)
        for shares, side in zip(
            (self.shares.samples, self.shares.references), zip(*everyones, strict=True), strict=True
        ):
            counts, sizes = zip(*side, strict=True)
            _update(shares, sum(counts, Counter()), sum(sizes))

    def _pairs(self, texts: Sequence[str]) -> list[list[str]]:
        """In order, so that sums are the same in every process."""
        return [list(dict.fromkeys(map(" ".join, pairwise(text.split())))) for text in tokenize_all(texts, self.lang)]


def _update(shares: dict[str, float], counts: Counter[str], sentences: int) -> None:
    if sentences:
        moved = {
            pair: DECAY * shares.get(pair, 0) + (1 - DECAY) * counts[pair] / sentences for pair in {*shares, *counts}
        }
        shares.clear()
        shares |= {pair: share for pair, share in sorted(moved.items()) if share >= FORGOTTEN_SHARE}
