"""BLEU-1 to BLEU-4 as pycocoevalcap computes them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

MAX_ORDER = 4

# pycocoevalcap adds these to the two sides of each ratio. They decide the score when an order has no match.
_NUMERATOR_FLOOR = 1e-15
_DENOMINATOR_FLOOR = 1e-9


def corpus_bleu(sentences: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """BLEU-1 to 4, from 0 to 1, of tokenised sentences that each have a list of tokenised references."""
    return bleu_from_statistics(bleu_statistics(sentences, references).sum(axis=0))


def sentence_bleu(sentences: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """BLEU-1 to 4 of each sentence alone: [sentences, 4]."""
    return bleu_from_statistics(bleu_statistics(sentences, references))


def bleu_statistics(sentences: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """Counts that add up over any sample of sentences: [sentences, 9].

    A row holds the matched n-grams of each order, all n-grams of each order, and the closest reference's length.
    """
    rows = [_statistics(*pair) for pair in zip(sentences, references, strict=True)]
    return np.array(rows, np.int64).reshape(-1, 2 * MAX_ORDER + 1)


def bleu_from_statistics(statistics: np.ndarray) -> np.ndarray:
    """Turn rows of `bleu_statistics`, or sums of them, into scores: [..., 9] to [..., 4]."""
    matched, total, reference_length = np.split(statistics, [MAX_ORDER, 2 * MAX_ORDER], axis=-1)
    precisions = (matched + _NUMERATOR_FLOOR) / (total + _DENOMINATOR_FLOOR)
    geometric_means = np.cumprod(precisions, axis=-1) ** (1 / np.arange(1, MAX_ORDER + 1))
    length_ratio = (total[..., :1] + _NUMERATOR_FLOOR) / (reference_length + _DENOMINATOR_FLOOR)
    return geometric_means * np.exp(np.minimum(1 - 1 / length_ratio, 0))


def _statistics(sentence: str, references: Sequence[str]) -> list[int]:
    words = sentence.split()
    split_references = [reference.split() for reference in references]
    # Searching text is far cheaper than counting every n-gram of every reference. With a space on both sides
    # of each word, a search finds only whole words.
    texts = [f" {' '.join(reference)} " for reference in split_references]
    all_text = "\n".join(texts)

    matched, total = [], []
    for order in range(1, MAX_ORDER + 1):
        grams = Counter(f" {' '.join(words[start : start + order])} " for start in range(len(words) - order + 1))
        total.append(grams.total())
        matched.append(sum(_clipped(gram, count, texts) for gram, count in grams.items() if gram in all_text))
    closest_length = min(map(len, split_references), key=lambda length: (abs(length - len(words)), length))
    return [*matched, *total, closest_length]


def _clipped(gram: str, count: int, texts: list[str]) -> int:
    """Limit `count` to the most occurrences, overlapping ones too, in any one text."""
    most = 0
    for text in texts:
        occurrences, position = 0, -1
        while (position := text.find(gram, position + 1)) >= 0:
            occurrences += 1
        if occurrences >= count:
            return count
        most = max(most, occurrences)
    return most
