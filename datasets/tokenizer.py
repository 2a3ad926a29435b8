"""SentencePiece tokenizers, and what is done to text before they see it."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, Self

import sentencepiece

from reelcap.errors import ReelcapError
from reelcap.files import write_file
from reelcap.storage import Location

Unit = Literal["subword", "word", "character"]
Style = Literal["plain", "verbatim", "unspaced", "chinese_words"]
PAD, UNKNOWN, START, END = range(4)
SPECIAL_COUNT = 4
MAX_VOCABULARY = 16_000
MIN_MERGES = 500
# The unigram model would spell out even a common word that is part of no other.
_MODEL_TYPES = {"subword": "bpe", "word": "word", "character": "char"}
_SIGN = re.compile(r"[^\w\s]|_")
_WIDE = "[\u3005-\u9fff\uf900-\ufaff\U00020000-\U000323af]"  # kana and ideographs
_SPACE_BESIDE_WIDE = re.compile(f"(?<={_WIDE}) | (?={_WIDE})")


def normalise(caption: str) -> str:
    """Lower the case and drop punctuation, except inside a word: "man's", "t-shirt", "3.5"."""
    text = unicodedata.normalize("NFC", caption).lower().replace("’", "'")

    def keep_or_drop(match: re.Match[str]) -> str:
        sign, at = match.group(), match.start()
        if sign in "'-./&:" and text[at - 1 : at].isalnum() and text[at + 1 : at + 2].isalnum():
            return sign
        # U+2581 is SentencePiece's own mark for a space.
        return " " if unicodedata.category(sign).startswith(("P", "Cc")) or sign == "\u2581" else sign

    return " ".join(_SIGN.sub(keep_or_drop, text).split())


def unspaced(text: str) -> str:
    """Without spaces beside Chinese and Japanese characters."""
    return _SPACE_BESIDE_WIDE.sub("", " ".join(text.split()))


def chinese_words(text: str) -> str:
    """With spaces between jieba's words, whether or not it had any."""
    import rjieba  # loads its dictionary

    return " ".join(" ".join(rjieba.cut(unspaced(text))).split())


_PREPARE: dict[Style, Callable[[str], str]] = {
    "plain": normalise,
    "verbatim": lambda text: " ".join(unicodedata.normalize("NFC", text).replace("\u2581", " ").split()),
    "unspaced": lambda text: unspaced(normalise(text)),
    "chinese_words": lambda text: chinese_words(normalise(text)),
}


def prepared(text: str, style: Style) -> str:
    return _PREPARE[style](text)


class Tokenizer:
    def __init__(self, model: bytes, style: Style = "plain") -> None:
        self.model, self.style = model, style
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def train(
        cls,
        captions: Iterable[str],
        unit: Unit = "subword",
        *,
        size: int | None = None,
        min_count: int = 4,
        most: int = MAX_VOCABULARY,
        style: Style = "plain",
    ) -> Self:
        """Without `size`, the vocabulary has room for the words that occur `min_count` times, `most` at most."""
        sentences = [sentence for caption in captions if (sentence := prepared(caption, style))]
        if not sentences:
            raise ReelcapError("the training captions hold no words")
        words = Counter(word for sentence in sentences for word in sentence.split())
        frequent = min(most, sum(count >= min_count for count in words.values()))
        if unit == "word" and not frequent:
            raise ReelcapError(f"no word occurs {min_count} times in the training captions: lower data.min_count")
        # Spelling a word needs every character, and the mark for a space.
        needed = SPECIAL_COUNT + (0 if unit == "word" else len(set("".join(words))) + 1)
        if size is not None and size < needed:
            raise ReelcapError(f"a vocabulary of {size} is too small: the captions' characters alone need {needed}")
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            model_type=_MODEL_TYPES[unit],
            vocab_size=size or needed + (max(frequent, MIN_MERGES) if unit == "subword" else frequent),
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            split_by_unicode_script=style == "verbatim",
            max_sentence_length=1 << 20,
            pad_id=PAD,
            unk_id=UNKNOWN,
            bos_id=START,
            eos_id=END,
            num_threads=1,  # the result depends on the number of threads
            minloglevel=2,
        )
        return cls(model.getvalue(), style)

    @classmethod
    def load(cls, path: Location, style: Style = "plain") -> Self:
        try:
            tokenizer = cls(path.read_bytes(), style)
        except (OSError, RuntimeError):
            tokenizer = None
        if tokenizer is None or not tokenizer.model:
            raise ReelcapError(f"{path} is missing or is not a SentencePiece model")
        return tokenizer

    def save(self, path: Location) -> None:
        write_file(path, self.model)

    def __len__(self) -> int:
        return self._pieces.vocab_size()

    def encode(self, caption: str, max_tokens: int) -> list[int]:
        """The caption's ids and the end mark. A caption cut at `max_tokens` has no end mark, as it does not end."""
        return self.encode_runs([caption], max_tokens)

    def encode_runs(self, runs: Sequence[str], max_tokens: int) -> list[int]:
        """The same for a sentence with gaps: an unknown token stands between each two runs of text."""
        tokens = [token for run in runs for token in (*self._numbered(prepared(run, self.style)), UNKNOWN)]
        return [*tokens[:-1], END][:max_tokens]

    def decode(self, tokens: Sequence[int]) -> str:
        text = " ".join(self._pieces.decode(list(tokens)).split())
        return unspaced(text) if self.style == "chinese_words" else text

    def pieces(self) -> list[str]:
        return self._pieces.id_to_piece(list(range(len(self))))

    def extended(self, captions: Iterable[str], min_count: int) -> Self:
        """With the captions' new words or, unless it is by word, new characters. Every token keeps its number."""
        from sentencepiece import sentencepiece_model_pb2

        model = sentencepiece_model_pb2.ModelProto.FromString(self.model)  # type: ignore[attr-defined]
        words = Counter(word for caption in captions for word in prepared(caption, self.style).split())
        if model.trainer_spec.model_type == model.trainer_spec.WORD:
            wanted = {f"\u2581{word}" for word, count in words.items() if count >= min_count}
        else:
            wanted = set("".join(words))
        lowest = min(piece.score for piece in model.pieces)
        for piece in sorted(wanted - set(self.pieces())):
            model.pieces.add(piece=piece, score=lowest)
        return type(self)(model.SerializeToString(), self.style)

    def piece(self, token: int) -> str:
        """One token as text, without the space before it."""
        return self._pieces.id_to_piece(token).removeprefix("\u2581")

    def _numbered(self, text: str) -> list[int]:
        return self._pieces.encode(text)
