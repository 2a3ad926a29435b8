"""The sacrebleu package's corpus BLEU of raw, cased text. The package is imported at first use."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from reelcap.base.text.scripts import is_scored_by_character
from reelcap.base.text.tags import script_of
from reelcap.eval.metrics.bleu import bleu_statistics
from reelcap.eval.metrics.ngrams import MAX_ORDER

# sacrebleu finds no words in these scripts, and its own choice for Japanese needs MeCab and a dictionary.
_BY_CHARACTER = ("Jpan", "Thai", "Laoo", "Khmr", "Mymr", "Tibt")


def corpus_sacrebleu(sentences: Sequence[str], references: Sequence[Sequence[str]], lang: str) -> tuple[float, str]:
    """The score, from 0 to 100, and its signature. Each sentence has a list of references, of any length."""
    bleu = _make_bleu(lang)
    # It skips None, whereas an empty string would count as the shortest reference.
    score = bleu.corpus_score(sentences, list(zip_longest(*references, fillvalue=None))).score
    return score, str(bleu.get_signature())


class ResampledSacrebleu:
    """The score of `corpus_sacrebleu`, from counts that add up over any sample of sentences."""

    def __init__(self, references: Sequence[Sequence[str]], lang: str) -> None:
        self._bleu = _make_bleu(lang)
        self._references = [self._tokens(texts) for texts in references]

    def statistics(self, sentences: Sequence[str]) -> np.ndarray:
        return bleu_statistics(self._tokens(sentences), self._references)

    def score(self, sums: np.ndarray) -> np.ndarray:
        """Turn sums of `statistics` into scores from 0 to 100: [..., 9] to [...]."""
        rows = sums.reshape(-1, sums.shape[-1]).astype(np.int64).tolist()
        return np.reshape([self._score_row(row) for row in rows], sums.shape[:-1])

    def _score_row(self, row: list[int]) -> float:
        matched, total = row[:MAX_ORDER], row[MAX_ORDER:-1]
        return self._bleu.compute_bleu(
            matched, total, sys_len=total[0], ref_len=row[-1], smooth_method=self._bleu.smooth_method
        ).score

    def _tokens(self, sentences: Sequence[str]) -> list[str]:
        return [self._bleu.tokenizer(sentence.rstrip()) for sentence in sentences]


def _make_bleu(lang: str) -> Any:
    from sacrebleu.metrics.bleu import BLEU

    name = "zh" if is_scored_by_character(lang) else "13a"
    if script_of(lang) in _BY_CHARACTER:
        name = "char"
    # `force` silences a warning about text that looks tokenized.
    return BLEU(tokenize=name, force=True)
