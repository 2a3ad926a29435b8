"""Split captions into the tokens that the metrics count."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

import regex

from reelcap.eval.treebank import treebank_tokens
from reelcap.languages.tags import is_format_1, language_of_script, primary_language, script_of
from reelcap.languages.words import find_words

Tokenization = Literal["ptb", "char", "icu"]
_BY_SCRIPT: dict[str | None, Tokenization] = {
    **dict.fromkeys(("Latn", "Cyrl", "Grek", None), "ptb"),
    **dict.fromkeys(("Hans", "Hant", "Hani", "Jpan"), "char"),
}

_CJK = (
    "\u3005-\u3007"  # repetition mark, closing mark, zero
    "\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # kana
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # ideographs
)
_CJK_CHARACTER = re.compile(f"[{_CJK}]")
_CHARACTER_OR_WORD = re.compile(rf"[{_CJK}]|[^\W_{_CJK}]+")

# The ISO 15924 code of a word's first letter. Zzzz stands for the scripts that are not listed.
_SCRIPTS = "Arab Armn Beng Deva Ethi Geor Gujr Guru Hang Hebr Khmr Knda Laoo Mlym Mymr Orya Sinh Taml Telu Thai Tibt"
_SCRIPT = regex.compile(
    r"(?P<Latn>[\p{Latin}\p{Cyrillic}\p{Greek}])|(?P<Hans>\p{Han})|(?P<Jpan>[\p{Hiragana}\p{Katakana}])|"
    + "".join(rf"(?P<{code}>\p{{Script={code}}})|" for code in _SCRIPTS.split())
    + r"(?P<Zzzz>\p{Lo})"
)
_TEXTS_FOR_SCRIPT = 2000


def tokenize(sentence: str, lang: str = "en") -> str:
    """Return the sentence's lower-case tokens joined by spaces, without punctuation.

    Chinese and Japanese give one token for each character. Languages in Latin, Cyrillic or Greek letters give what
    pycocoevalcap's PTBTokenizer does, and all others ICU's words.
    """
    if lang == "en":
        return " ".join(treebank_tokens(sentence))
    if primary_language(lang) != "en" and not is_format_1(lang):
        sentence = unicodedata.normalize("NFC", sentence)
    if (kind := tokenization(lang)) == "ptb":
        return " ".join(treebank_tokens(sentence))
    return " ".join((_CHARACTER_OR_WORD.findall if kind == "char" else find_words)(sentence.lower()))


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


def is_mostly_cjk(text: str) -> bool:
    """Whether Chinese or Japanese characters outnumber the text's other words."""
    if text.isascii() or not _CJK_CHARACTER.search(text):
        return False
    return 2 * len(_CJK_CHARACTER.findall(text)) > len(_CHARACTER_OR_WORD.findall(text))
