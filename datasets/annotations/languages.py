"""Tags for languages that a file names in English."""

import unicodedata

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
