"""ROUGE-L as pycocoevalcap computes it."""

from collections.abc import Sequence

import numpy as np

# Recall weighs this much more than precision.
BETA = 1.2


def sentence_rouge_l(sentences: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """ROUGE-L, from 0 to 1, of each tokenised sentence against its list of tokenised references."""
    return np.array([_rouge_l(*pair) for pair in zip(sentences, references, strict=True)], np.float64)


def corpus_rouge_l(sentences: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    return float(sentence_rouge_l(sentences, references).mean())


def _rouge_l(sentence: str, references: Sequence[str]) -> float:
    # Unlike its other metrics, pycocoevalcap splits on single spaces here, so an empty sentence is one empty word.
    words = sentence.split(" ")
    positions: dict[str, int] = {}
    for position, word in enumerate(words):
        positions[word] = positions.get(word, 0) | 1 << position

    precision = recall = 0.0
    for reference in references:
        reference_words = reference.split(" ")
        common = _common_subsequence_length(positions, len(words), reference_words)
        precision = max(precision, common / len(words))
        recall = max(recall, common / len(reference_words))
    if precision == 0:
        return 0.0
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


def _common_subsequence_length(positions: dict[str, int], length: int, other: list[str]) -> int:
    """The longest common subsequence of `other` and a sentence given as a bit mask of positions for each word.

    One integer holds a row of the usual table: a bit is 0 where the row steps up.
    """
    row = all_positions = (1 << length) - 1
    for word in other:
        if word in positions:
            matches = row & positions[word]
            row = (row + matches) | (row - matches)
    return length - (row & all_positions).bit_count()
