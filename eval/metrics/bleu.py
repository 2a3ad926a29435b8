"""BLEU-1 to BLEU-4 as pycocoevalcap computes them."""

from collections.abc import Sequence

import numpy as np

from reelcap.eval.metrics.matches import match
from reelcap.eval.metrics.ngrams import MAX_ORDER

# pycocoevalcap adds these to the two sides of each ratio. They decide the score when an order has no match.
_NUMERATOR_FLOOR = 1e-15
_DENOMINATOR_FLOOR = 1e-9


def bleu_statistics(sentences: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """Counts that add up over any sample of sentences: [sentences, 9], as `Matches` describes."""
    return match(sentences, references).bleu_statistics


def bleu_from_statistics(statistics: np.ndarray) -> np.ndarray:
    """Turn rows of `bleu_statistics`, or sums of them, into scores: [..., 9] to [..., 4]."""
    matched, total, reference_length = np.split(statistics, [MAX_ORDER, 2 * MAX_ORDER], axis=-1)
    precisions = (matched + _NUMERATOR_FLOOR) / (total + _DENOMINATOR_FLOOR)
    geometric_means = np.cumprod(precisions, axis=-1) ** (1 / np.arange(1, MAX_ORDER + 1))
    length_ratio = (total[..., :1] + _NUMERATOR_FLOOR) / (reference_length + _DENOMINATOR_FLOOR)
    return geometric_means * np.exp(np.minimum(1 - 1 / length_ratio, 0))
