"""Any number of texts, which are read again and again and never held, and a summary that spares most readings."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from heapq import nlargest
from itertools import count, islice, pairwise
from typing import Self

import regex
from pydantic import BaseModel

from reelcap.base.text.normalisation import Style, prepared
from reelcap.base.text.scripts import TEXTS_FOR_SCRIPT

SAMPLE_SIZE, LONGEST = 150_000, 1000
_DIGIT = regex.compile(r"\p{N}")
_JOINED = 1000  # sentences that are split in one call


class WordCounts(BaseModel):
    words: dict[str, int]  # in order of first use
    units: list[str]  # the words that follow a number somewhere


class TextSummary(BaseModel):
    count: int
    spread: list[str]  # evenly spaced texts, enough to tell their script
    longest: list[str]  # in bytes
    by_style: dict[Style, WordCounts] = {}


class Texts:
    """`read` starts a pass over the texts. Whatever `summary` lacks is found by such a pass, once."""

    def __init__(self, read: Callable[[], Iterable[str]], summary: TextSummary | None = None) -> None:
        self._read, self._by_style = read, summary.by_style if summary else {}
        if summary:
            self.summary = summary

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        if isinstance(texts, cls):
            return texts
        held = texts if isinstance(texts, Collection) else list(texts)
        return cls(lambda: held)

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return self.summary.count

    @cached_property
    def summary(self) -> TextSummary:
        numbers = count()
        counted = (text for text, _ in zip(self, numbers, strict=False))
        longest, total = nlargest(LONGEST, counted, key=lambda text: len(text.encode())), next(numbers)
        spread = list(islice(self, 0, None, total // TEXTS_FOR_SCRIPT + 1)) if total else []
        return TextSummary(count=total, spread=spread, longest=longest)

    @cached_property
    def sample(self) -> list[str]:
        """The first SAMPLE_SIZE texts."""
        return list(islice(self, min(len(self), SAMPLE_SIZE)))

    def word_counts(self, style: Style) -> WordCounts:
        """Count the words between spaces, once the texts are prepared in `style`."""
        if style not in self._by_style:
            words, units, sentences = Counter[str](), set[str](), (prepared(text, style) for text in self)
            while some := list(islice(sentences, _JOINED)):
                words.update(" ".join(some).split())
                for sentence in filter(_DIGIT.search, some):
                    units.update(unit for number, unit in pairwise(sentence.split()) if _DIGIT.match(number[-1]))
            self._by_style[style] = WordCounts(words=words, units=sorted(units))
        return self._by_style[style]
