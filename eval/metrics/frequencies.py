"""In how many clips of a corpus each n-gram occurs: what CIDEr-D weighs it by."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

from reelcap.base.files import Document
from reelcap.eval.metrics.ngrams import MAX_ORDER
from reelcap.eval.text.tokenize import tokenize

MOST_CAPTIONS = 50_000


class Frequencies(Document):
    FILE: ClassVar[str] = "frequencies.json"
    KIND: ClassVar[str] = "model folder that can choose among samples"

    clips: int
    counts: dict[str, int]  # an n-gram that is not here weighs as one that a single clip has

    @classmethod
    def count(cls, references: Iterable[Sequence[str]], lang: str) -> Self:
        """From each clip's raw captions, as far as MOST_CAPTIONS."""
        counts, clips, captions = Counter[str](), 0, 0
        for own in references:
            sentences = [tokenize(caption, lang).split() for caption in own]
            counts.update(
                {
                    " ".join(words[at : at + order])
                    for words in sentences
                    for order in range(1, MAX_ORDER + 1)
                    for at in range(len(words) - order + 1)
                }
            )
            clips, captions = clips + 1, captions + len(own)
            if captions >= MOST_CAPTIONS:
                break
        return cls(clips=clips, counts={gram: counts[gram] for gram in sorted(counts) if counts[gram] > 1})
