"""The words that carry a sentence's content: XLSNet's tags, and what a translation control masks."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from reelcap.base.text.normalisation import chinese_words, jieba_words, normalise, normalise_as_format_1
from reelcap.base.text.scripts import PHRASE_GAP, join_words, space_words
from reelcap.base.text.tags import is_format_1, primary_language
from reelcap.base.text.texts import Texts

# In a language that is not listed, every word counts as content.
_FUNCTION_WORDS = {
    "en": """a an the this that these those some any each every both all no another other others such of in on at to
        from by with without for as into onto over under above below between among through across along around about
        against behind beside near next toward towards during after before up down out off inside outside and or but
        nor so while when where which who whom whose what how why if than then there here also very not i you he she it
        we they me him her us them my your his its our their himself herself itself themselves is are was were be been
        being am has have had having do does did can could will would may might should it's there's""",
    "de": """der die das den dem des ein eine einen einem einer eines dieser diese dieses kein keine alle einige andere
        in im an am auf aus bei beim mit nach von vom zu zum zur für durch gegen ohne um über unter vor hinter neben
        zwischen entlang ins und oder aber während als wie dass wenn wo was wer da hier auch nicht sehr ich du er sie es
        wir ihr sich ihm ihn ihnen sein seine seinen seinem seiner ihre ihren ihrem ihrer ist sind war waren wird werden
        hat haben kann können""",
    "zh": """的 地 得 了 着 过 在 是 有 和 与 及 或 而 并 且 把 被 对 向 从 到 给 用 为 于 上 下 里 中 前 后 旁边 这 那
        这个 那个 一 一个 一些 一只 一位 一名 个 些 他 她 它 他们 她们 它们 我 你 正 正在 也 都 就 还 很 不 然后""",
}
_FUNCTION_SETS = {lang: frozenset(words.split()) for lang, words in _FUNCTION_WORDS.items()}
# Japanese writes its particles and endings in hiragana, and has no spaces.
_HIRAGANA = r"[\u3041-\u309f]+"
_HIRAGANA_OR_NOT = re.compile(rf"{_HIRAGANA}|[^\s\u3041-\u309f]+")


def words_of(sentence: str, lang: str) -> list[tuple[str, bool]]:
    """Each word in lower case, and whether it is a content word."""
    text = normalise_as_format_1(sentence) if is_format_1(lang) else normalise(sentence)
    return [(word, _is_content(word, lang)) for word in _split(text, lang) if word != PHRASE_GAP]


def _split(text: str, lang: str) -> list[str]:
    if primary_language(lang) == "ja":
        return [run[0] for run in _HIRAGANA_OR_NOT.finditer(text)]
    if primary_language(lang) == "zh":
        return (chinese_words(text) if is_format_1(lang) else jieba_words(text)).split()
    return (text if is_format_1(lang) else space_words(text)).split()


def _is_content(word: str, lang: str) -> bool:
    if primary_language(lang) == "ja":
        return not re.match(_HIRAGANA, word)
    return word not in _FUNCTION_SETS.get(primary_language(lang), ())


def content_words(sentences: Iterable[str], lang: str) -> list[str]:
    return [word for sentence in sentences for word, is_content in words_of(sentence, lang) if is_content]


def commonest_content_words(sentences: Iterable[str], lang: str, count: int) -> list[str]:
    if is_format_1(lang):
        uses = Counter(word for sentence in sentences for word in content_words([sentence], lang))
    else:  # from the counts of whatever lies between spaces, which a summary may hold
        is_chinese, uses = primary_language(lang) == "zh", Counter()
        for run, times in Texts.of(sentences).word_counts("jieba_words" if is_chinese else "lower").words.items():
            for word in [run] if is_chinese else _split(run, lang):
                if word != PHRASE_GAP and _is_content(word, lang):
                    uses[word] += times
    return sorted(uses, key=lambda word: (-uses[word], word))[:count]


def mask_content_words(sentence: str, lang: str, share: float, rng: np.random.Generator) -> list[str]:
    """The runs of text before, between and after the masked words. A fraction of a word is masked by chance."""
    if not share:
        return [sentence]
    if is_format_1(lang):
        words = words_of(sentence, lang)
    else:  # as they were written, for a pretrained tokenizer
        written = _split(" ".join(sentence.split()), lang)
        words = [(word, bool(content_words([word], lang))) for word in written]
    places = [at for at, (_, is_content) in enumerate(words) if is_content]
    masked = set(rng.permutation(places)[: int(share * len(places) + rng.random())])
    runs = " ".join("\n" if at in masked else word for at, (word, _) in enumerate(words)).split("\n")
    return runs if is_format_1(lang) else [join_words(run.strip()) for run in runs]
