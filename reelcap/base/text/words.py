"""Word boundaries, by ICU. It has dictionaries for the scripts without spaces, and keeps a mark with its letter."""

from itertools import pairwise

import regex
from icu4py.breakers import WordBreaker

# Chinese and Japanese, and the scripts of South-East Asia: Thai, Lao, Khmer, Burmese and their relatives.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Line_Break=Complex_Context}]"
_UNSPACED_RUN = regex.compile(rf"(?:{_UNSPACED}[\p{{M}}\u200b-\u200d]*)+")
_SPACE_IN_RUN = regex.compile(rf"(?<={_UNSPACED}[\p{{M}}\u200c\u200d]*) (?={_UNSPACED})")
_HAS_MEANING = regex.compile(r"[\p{L}\p{N}\p{S}%٪]")
# Thai and its neighbours put spaces between phrases. Among words that are spaced out, this stands for such a space.
PHRASE_GAP = "␣"


def find_words(text: str) -> list[str]:
    """The words, numbers, signs and symbols of `text`, without spaces and punctuation."""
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
