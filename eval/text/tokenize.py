"""Split captions into the tokens that the metrics count."""

import re
import unicodedata
from collections.abc import Sequence

from reelcap.base.text.scripts import find_words, tokenization
from reelcap.base.text.tags import is_format_1, primary_language
from reelcap.eval.text.treebank import treebank_tokenize, treebank_tokenize_all

_CJK = (
    "\u3005-\u3007"  # repetition mark, closing mark, zero
    "\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # kana
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # ideographs
)
_CJK_CHARACTER = re.compile(f"[{_CJK}]")
_CHARACTER_OR_WORD = re.compile(rf"[{_CJK}]|[^\W_{_CJK}]+")


def tokenize(sentence: str, lang: str = "en") -> str:
    """Return the sentence's lower-case tokens joined by spaces, without punctuation.

    Chinese and Japanese give one token for each character. Languages in Latin, Cyrillic or Greek letters give what
    pycocoevalcap's PTBTokenizer does, and all others ICU's words.
    """
    if lang == "en":
        return treebank_tokenize(sentence)
    if primary_language(lang) != "en" and not is_format_1(lang):
        sentence = unicodedata.normalize("NFC", sentence)
    if (kind := tokenization(lang)) == "ptb":
        return treebank_tokenize(sentence)
    split = _CHARACTER_OR_WORD.findall if kind == "char" else find_words
    return " ".join(split(sentence.lower()))


def tokenize_all(sentences: Sequence[str], lang: str) -> list[str]:
    """Give each sentence the same tokens, perhaps with more spaces between them."""
    return treebank_tokenize_all(sentences) if lang == "en" else [tokenize(sentence, lang) for sentence in sentences]


def is_mostly_cjk(text: str) -> bool:
    """Whether Chinese or Japanese characters outnumber the text's other words."""
    if text.isascii() or not _CJK_CHARACTER.search(text):
        return False
    return 2 * len(_CJK_CHARACTER.findall(text)) > len(_CHARACTER_OR_WORD.findall(text))
