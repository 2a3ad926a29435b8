"""Language tags."""

import re
import unicodedata

from reelcap.errors import ReelcapError

_LANGUAGE_TAG = re.compile(r"[a-z0-9][a-z0-9_-]{0,34}")
LANGUAGE_TAGS = {
    "arabic": "ar",
    "chinese": "zh",
    "czech": "cs",
    "dutch": "nl",
    "english": "en",
    "french": "fr",
    "german": "de",
    "gujarati": "gu",
    "hindi": "hi",
    "italian": "it",
    "japanese": "ja",
    "korean": "ko",
    "macedonian": "mk",
    "polish": "pl",
    "portuguese": "pt",
    "romanian": "ro",
    "russian": "ru",
    "serbian": "sr",
    "slovene": "sl",
    "spanish": "es",
    "tamil": "ta",
}


def language_tag(name: str) -> str:
    """The tag of a known name. Anything else, such as a tag, is only trimmed and put in lower case."""
    name = unicodedata.normalize("NFKC", name).strip().rstrip(".").lower()
    return LANGUAGE_TAGS.get(name, name)


def canonical_lang(name: str) -> str:
    """Return `name` as a lower-case language tag that is safe in a file name."""
    tag = name.strip().lower()
    if not _LANGUAGE_TAG.fullmatch(tag):
        raise ReelcapError(f"{name[:60]!r} is not a language tag; use a short one such as en, zh or pt-br")
    return tag
