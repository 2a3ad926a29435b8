"""Signs that a reward has been won with broken sentences."""

from collections import Counter
from collections.abc import Sequence

from reelcap.base.text.tags import primary_language

# English words that can hardly end a sentence.
_DANGLING = frozenset(
    {"a", "an", "the", "and", "or", "but", "of", "with", "to", "in", "at", "for", "from", "into", "is", "are", "while"}
    | {"on", "by", "as", "their", "its", "his"}
)
# A word that is last less than once in this many uses does not end sentences.
_USES_PER_ENDING = 100
_LOOP_WORDS = 3


def stops_mid_phrase(caption: str, lang: str = "en") -> bool:
    """True for an empty caption, or an English one that ends like "a man with a"."""
    words = caption.lower().split()
    return not words or (words[-1] in _DANGLING and primary_language(lang) == "en")


def loops(words: Sequence[str]) -> bool:
    """Whether a phrase follows itself, as in "a man and a man and". One of under three words must go on for three."""
    for period in range(1, len(words) // 2 + 1):
        repeated = 0
        for word, earlier in zip(words[period:], words, strict=False):
            repeated = repeated + 1 if word == earlier else 0
            if repeated >= max(period, _LOOP_WORDS):
                return True
    return False


class Endings:
    """Counts how often each word of some tokenized references is used, and how often it is the last."""

    def __init__(self) -> None:
        self._uses, self._last = Counter[str](), Counter[str]()

    def add(self, references: Sequence[str]) -> None:
        self._uses.update(" ".join(references).split())
        self._last.update([word for reference in references for word in reference.rsplit(None, 1)[-1:]])

    def dangling_words(self, lang: str) -> frozenset[str]:
        """The words that a sentence should not stop at, in any language."""
        learned = {word for word, count in self._uses.items() if count > _USES_PER_ENDING * max(1, self._last[word])}
        return frozenset(learned | _DANGLING if primary_language(lang) == "en" else learned)
