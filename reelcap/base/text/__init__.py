"""Language tags, and word boundaries in every script."""

from reelcap.base.text.tags import (
    canonical_lang,
    known_language,
    language_tag,
    match_language,
    primary_language,
    same_language,
)

__all__ = ["canonical_lang", "known_language", "language_tag", "match_language", "primary_language", "same_language"]
