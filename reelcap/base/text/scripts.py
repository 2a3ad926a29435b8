"""Which script a text is written in, and where its words end. ICU has dictionaries for the scripts without spaces."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Literal

import regex
from icu4py.breakers import WordBreaker

from reelcap.base.text.tags import is_format_1, language_of_script, primary_language, script_of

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
TEXTS_FOR_SCRIPT = 2000
# Chinese and Japanese, and the scripts of South-East Asia: Thai, Lao, Khmer, Burmese and their relatives.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Line_Break=Complex_Context}]"
_UNSPACED_RUN = regex.compile(rf"(?:{_UNSPACED}[\p{{M}}\u200b-\u200d]*)+")
_SPACE_IN_RUN = regex.compile(rf"(?<={_UNSPACED}[\p{{M}}\u200c\u200d]*) (?={_UNSPACED})")
_HAS_MEANING = regex.compile(r"[\p{L}\p{N}\p{S}%٪]")
# Thai and its neighbours put spaces between phrases. Among words that are spaced out, this stands for such a space.
PHRASE_GAP = "␣"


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
    sample = " ".join(texts[:: len(texts) // TEXTS_FOR_SCRIPT + 1])
    if sample.isascii() or is_format_1(lang):
        return lang
    words = Counter(str(letter.lastgroup) for word in find_words(sample) if (letter := _SCRIPT.search(word)))
    if 4 * words["Jpan"] > words["Hans"]:
        words["Jpan"] += words.pop("Hans", 0)
    script, count = max(words.items(), key=lambda counted: counted[1], default=("Latn", 0))
    if script == "Latn" or 2 * count <= words.total() or _BY_SCRIPT.get(script, "icu") == tokenization(lang):
        return lang
    return "und-zzzz" if script == "Zzzz" else language_of_script(script)


def find_words(text: str) -> list[str]:
    """The words, numbers, signs and symbols of `text`, without spaces and punctuation. A mark stays with its letter."""
    segments = pairwise([*WordBreaker(text, "und"), ""])
    kept = (own for own, following in segments if _HAS_MEANING.search(own) or (own == "-" and following[:1].isdigit()))
    return " ".join(kept).split()


def has_unspaced_script(text: str) -> bool:
    return not text.isascii() and bool(_UNSPACED_RUN.search(text))


def space_words(text: str) -> str:
    """Put a space between the words of scripts that are written without. Other text keeps its own spaces."""
    if text.isascii():
        return text
    marked = _SPACE_IN_RUN.sub(f" {PHRASE_GAP} ", text)
    spaced = _UNSPACED_RUN.sub(lambda run: f" {' '.join(WordBreaker(run[0], 'und'))} ", marked)
    return " ".join(spaced.replace("\u200b", " ").split())


def join_words(text: str) -> str:
    """Undo `space_words`. A space stays between such a script and a number or another script."""
    return text if text.isascii() else " ".join(_SPACE_IN_RUN.sub("", text).replace(PHRASE_GAP, " ").split())
