"""All that rewards know of the training captions as a whole. It is counted once, and is small but for one table."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Self

from reelcap.eval.frequencies import InverseDocumentFrequency, write_frequencies
from reelcap.eval.metrics.fluency import Endings
from reelcap.eval.metrics.ngrams import with_end
from reelcap.eval.text.tokenize import tokenize


@dataclass(frozen=True)
class RewardStatistics:
    lang: str  # whose rules tokenize the captions
    dangling_words: frozenset[str]
    load_idf: Callable[[], InverseDocumentFrequency]  # of the captions with their END_MARKER

    @classmethod
    def in_memory(cls, references: Iterable[Sequence[str]], lang: str) -> Self:
        dangling = count_statistics(references, lang, table := io.BytesIO())
        return cls(lang, dangling, partial(InverseDocumentFrequency.of_table, table.getvalue()))


def count_statistics(references: Iterable[Sequence[str]], lang: str, table: IO[bytes]) -> frozenset[str]:
    """Read each clip's raw captions once. Writes their document frequencies, and returns their dangling words."""
    endings = Endings()

    def with_ends() -> Iterator[list[str]]:
        for captions in references:
            endings.add(tokenized := [tokenize(caption, lang) for caption in captions])
            yield list(map(with_end, tokenized))

    write_frequencies(with_ends(), table)
    return endings.dangling_words(lang)
