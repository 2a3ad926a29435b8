"""Which script a text is written in, and so how it is split into tokens for scoring."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

import regex

from reelcap.base.text.tags import is_format_1, language_of_script, primary_language, script_of
from reelcap.base.text.words import find_words

Tokenization = Literal["ptb", "char", "icu"]
_BY_SCRIPT: dict[str | None, Tokenization] = {
    **dict.fromkeys(("Latn", "Cyrl", "Grek", None), "ptb"),
    **dict.fromkeys(("Hans", "Hant", "Hani", "Jpan"), "char"),
}

# The ISO 15924 code of a word's first letter. Zzzz stands for the scripts that are not listed.
_SCRIPTS = "Arab Armn Beng Deva Ethi Geor Gujr Guru Hang Hebr Khmr Knda Laoo Mlym Mymr Orya Sinh Taml Telu Thai Tibt"
_SCRIPT = regex.compile(
    r"(?P<Latn>[\p{Latin}\p{Cyrillic}\p{Greek}])|(?P<Hans>\p{Han})|(?P<Jpan>[\p{Hiragana}\p{Katakana}])|"
    + "".join(rf"(?P<{code}>\p{{Script={code}}})|" for code in _SCRIPTS.split())
    + r"(?P<Zzzz>\p{Lo})"
)
_TEXTS_FOR_SCRIPT = 2000


@lru_cache(maxsize=1024)
def tokenization(lang: str) -> Tokenization:
    return _BY_SCRIPT.get(script_of(lang) or script_of(primary_language(lang)), "icu")


def is_scored_by_character(lang: str) -> bool:
    return tokenization(lang) == "char"


def scored_language(lang: str, texts: Iterable[str]) -> str:
    """`lang`, unless most words of `texts` are in a script that its tokenization cannot read: then that script's.

    Captions that name no language count as English, and a Thai sentence would be one English word.
    """
    texts = list(texts)
    sample = " ".join(texts[:: len(texts) // _TEXTS_FOR_SCRIPT + 1])
    if sample.isascii() or is_format_1(lang):
        return lang
    words = Counter(str(letter.lastgroup) for word in find_words(sample) if (letter := _SCRIPT.search(word)))
    if 4 * words["Jpan"] > words["Hans"]:
        words["Jpan"] += words.pop("Hans", 0)
    script, count = max(words.items(), key=lambda counted: counted[1], default=("Latn", 0))
    if script == "Latn" or 2 * count <= words.total() or _BY_SCRIPT.get(script, "icu") == tokenization(lang):
        return lang
    return "und-zzzz" if script == "Zzzz" else language_of_script(script)
