"""What is done to text before a tokenizer sees it. A model folder names its style, so a style never changes."""

import re
import unicodedata
from collections.abc import Callable
from typing import Literal

import regex

from reelcap.base.text.scripts import join_words, space_words
from reelcap.base.text.tags import primary_language

# The last three are format 1's. They drop signs, and only the models that were trained with them use them.
Style = Literal["verbatim", "lower", "characters", "words", "jieba_words", "plain", "unspaced", "chinese_words"]

_SPACE_MARK = "\u2581"  # SentencePiece's own
_IN_WORD = r"[\p{L}\p{N}\p{M}]"
_DASH = r"[-\u2010-\u2015－]"
_PUNCTUATION = regex.compile(
    "(?P<meaningful>"
    + "|".join(
        (
            r"[%‰‱％٪#＃@＠&＆§′″‴་၌-၏]",  # also Tibetan's syllable mark, and Burmese words
            rf"(?<={_IN_WORD})['\-.:·׳״՛՜՞](?={_IN_WORD})",  # man's, t-shirt, 3.5, 3:2
            rf"(?<={_IN_WORD}|[\p{{S}}%])/(?={_IN_WORD}|\p{{S}})",  # km/h, 5%/year
            rf"(?<=\d)[,*．／：٫٬](?=\d)|(?<=\d[%°]?){_DASH}(?=\p{{Sc}}?\d)",  # 1,000 and 10–20
            rf"(?<=\d[%°]? )(?:{_DASH}|[:/*])(?= -?\p{{Sc}}?\d)",  # 10 - 20
            rf"(?<!{_DASH})[-\u2010-\u2013－](?=\p{{Sc}}?\.?\d)",  # -5 and -$5
            rf"(?<!{_IN_WORD}|\.)\.(?=\d)",  # .5
            rf"(?<=(?<!{_IN_WORD})[a-z]|\bab)-(?![^ ,.;)])",  # the grade b-
            r"""(?<=\d)(?<!(?<!\w)['‘][^']*)'|(?<=\d')'""",  # feet, unless it closes a quotation
            r"""(?<=\d)(?<!(?<!\w)["“„][^"”]*)["”]""",  # inches, likewise
        )
    )
    + rf")|[\p{{P}}\p{{Cc}}{_SPACE_MARK}]"
)
_ONLY_WORDS = re.compile(r"[a-z ]*")
_SIGN = re.compile(r"[^\w\s]|_")
_WIDE = "[\u3005-\u9fff\uf900-\ufaff\U00020000-\U000323af]"  # kana and ideographs
_SPACE_BESIDE_WIDE = re.compile(f"(?<={_WIDE}) | (?={_WIDE})")


def normalise(caption: str) -> str:
    """Lower the case and drop the punctuation of sentences. That of words and numbers stays: "man's", "-5%"."""
    text = _lower(caption)
    if _ONLY_WORDS.fullmatch(words := text.removesuffix(".")):  # most captions
        return " ".join(words.split())
    return " ".join(_PUNCTUATION.sub(lambda sign: sign["meaningful"] or " ", " ".join(text.split())).split())


def normalise_as_format_1(caption: str) -> str:
    """Lower the case and drop all punctuation, except inside a word."""
    text = _lower(caption)

    def keep_or_drop(match: re.Match[str]) -> str:
        sign, at = match.group(), match.start()
        if sign in "'-./&:" and text[at - 1 : at].isalnum() and text[at + 1 : at + 2].isalnum():
            return sign
        return " " if unicodedata.category(sign).startswith(("P", "Cc")) or sign == _SPACE_MARK else sign

    return " ".join(_SIGN.sub(keep_or_drop, text).split())


def _lower(caption: str) -> str:
    return unicodedata.normalize("NFC", caption).lower().replace("’", "'")


def unspaced(text: str) -> str:
    """Without spaces beside Chinese and Japanese characters."""
    return _SPACE_BESIDE_WIDE.sub("", " ".join(text.split()))


def jieba_words(text: str) -> str:
    """With spaces between jieba's words, whether or not it had any. Numbers and other scripts stay whole."""
    return " ".join(re.sub(f"{_WIDE}+", lambda run: f" {chinese_words(run[0])} ", unspaced(text)).split())


def chinese_words(text: str) -> str:
    """With spaces wherever jieba cuts, which is also inside a number such as -5."""
    import rjieba  # loads its dictionary

    return " ".join(" ".join(rjieba.cut(unspaced(text))).split())


_PREPARE: dict[Style, Callable[[str], str]] = {
    "verbatim": lambda text: " ".join(unicodedata.normalize("NFC", text).replace(_SPACE_MARK, " ").split()),
    "lower": normalise,
    "characters": lambda text: unspaced(normalise(text)),
    "words": lambda text: space_words(normalise(text)),
    "jieba_words": lambda text: jieba_words(normalise(text)),
    "plain": normalise_as_format_1,
    "unspaced": lambda text: unspaced(normalise_as_format_1(text)),
    "chinese_words": lambda text: chinese_words(normalise_as_format_1(text)),
}
_RESTORE: dict[Style, Callable[[str], str]] = {"words": join_words, "jieba_words": unspaced, "chinese_words": unspaced}


def word_style(lang: str) -> Style:
    """The style that puts spaces between a language's words."""
    return "jieba_words" if primary_language(lang) == "zh" else "words"


def prepared(text: str, style: Style) -> str:
    return _PREPARE[style](text)


def restored(text: str, style: Style) -> str:
    """Without the spaces that `prepared` put between words."""
    return _RESTORE.get(style, str)(text)
