"""Signs that a reward has been won with broken sentences."""

# English words that can hardly end a sentence.
_DANGLING = frozenset(
    {"a", "an", "the", "and", "or", "but", "of", "with", "to", "in", "at", "for", "from", "into", "is", "are", "while"}
    | {"on", "by", "as", "their", "its", "his"}
)


def stops_mid_phrase(caption: str) -> bool:
    """True for an empty caption, or an English one that ends like "a man with a"."""
    words = caption.lower().split()
    return not words or words[-1] in _DANGLING
