"""Signs that a reward has been won with broken sentences."""

from collections import Counter
from collections.abc import Iterable

from reelcap.base.text.tags import primary_language

# English words that can hardly end a sentence.
_DANGLING = frozenset(
    {"a", "an", "the", "and", "or", "but", "of", "with", "to", "in", "at", "for", "from", "into", "is", "are", "while"}
    | {"on", "by", "as", "their", "its", "his"}
)
# A word that is last less than once in this many uses does not end sentences.
_USES_PER_ENDING = 100


def stops_mid_phrase(caption: str, lang: str = "en") -> bool:
    """True for an empty caption, or an English one that ends like "a man with a"."""
    words = caption.lower().split()
    return not words or (words[-1] in _DANGLING and primary_language(lang) == "en")


def dangling_words(references: Iterable[str], lang: str) -> frozenset[str]:
    """The words that a sentence should not stop at, judging by tokenized references in any language."""
    uses: Counter[str] = Counter()
    endings: Counter[str] = Counter()
    for reference in references:
        words = reference.split()
        uses.update(words)
        endings.update(words[-1:])
    learned = frozenset(word for word, count in uses.items() if count > _USES_PER_ENDING * max(1, endings[word]))
    return learned | _DANGLING if primary_language(lang) == "en" else learned
