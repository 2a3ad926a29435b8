"""Split captions into the tokens that the metrics count."""

import re

from reelcap.eval.treebank import treebank_tokens

_CHARACTER_LANGUAGES = frozenset({"zh", "ja"})

_CJK = (
    "\u3005-\u3007"  # repetition mark, closing mark, zero
    "\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # kana
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # ideographs
)
_CJK_CHARACTER = re.compile(f"[{_CJK}]")
_CHARACTER_OR_WORD = re.compile(rf"[{_CJK}]|[^\W_{_CJK}]+")


def tokenize(sentence: str, lang: str = "en") -> str:
    """Return the sentence's lower-case tokens joined by spaces, without punctuation.

    Chinese and Japanese give one token for each character. Other languages give what pycocoevalcap's PTBTokenizer does.
    """
    if lang != "en" and is_scored_by_character(lang):
        return " ".join(_CHARACTER_OR_WORD.findall(sentence.lower()))
    return " ".join(treebank_tokens(sentence))


def primary_language(lang: str) -> str:
    """Reduce a tag such as `zh-CN` or `en_GB` to its language."""
    return lang.replace("_", "-").partition("-")[0].lower()


def is_scored_by_character(lang: str) -> bool:
    return primary_language(lang) in _CHARACTER_LANGUAGES


def is_mostly_cjk(text: str) -> bool:
    """Whether Chinese or Japanese characters outnumber the text's other words."""
    if text.isascii() or not _CJK_CHARACTER.search(text):
        return False
    return 2 * len(_CJK_CHARACTER.findall(text)) > len(_CHARACTER_OR_WORD.findall(text))
