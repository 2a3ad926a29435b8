"""SentencePiece tokenizers over lower-case captions without punctuation."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Self

import sentencepiece

from reelcap.errors import ReelcapError

Unit = Literal["subword", "word", "character"]
PAD, UNKNOWN, START, END = range(4)
SPECIAL_COUNT = 4
MAX_VOCABULARY = 16_000
MIN_MERGES = 500
# The unigram model would spell out even a common word that is part of no other.
_MODEL_TYPES = {"subword": "bpe", "word": "word", "character": "char"}
_SIGN = re.compile(r"[^\w\s]|_")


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


class Tokenizer:
    def __init__(self, model: bytes) -> None:
        self.model = model
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def train(
        cls, captions: Iterable[str], unit: Unit = "subword", *, size: int | None = None, min_count: int = 4
    ) -> Self:
        """Without `size`, the vocabulary has room for the words that occur at least `min_count` times."""
        sentences = [sentence for caption in captions if (sentence := normalise(caption))]
        if not sentences:
            raise ReelcapError("the training captions hold no words")
        words = Counter(word for sentence in sentences for word in sentence.split())
        frequent = min(MAX_VOCABULARY, sum(count >= min_count for count in words.values()))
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
            split_by_unicode_script=False,
            max_sentence_length=1 << 20,
            pad_id=PAD,
            unk_id=UNKNOWN,
            bos_id=START,
            eos_id=END,
            num_threads=1,  # the result depends on the number of threads
            minloglevel=2,
        )
        return cls(model.getvalue())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            tokenizer = cls(path.read_bytes())
        except (OSError, RuntimeError):
            tokenizer = None
        if tokenizer is None or not tokenizer.model:
            raise ReelcapError(f"{path} is missing or is not a SentencePiece model")
        return tokenizer

    def save(self, path: Path) -> None:
        path.write_bytes(self.model)

    def __len__(self) -> int:
        return self._pieces.vocab_size()

    def encode(self, caption: str, max_tokens: int) -> list[int]:
        """The caption's ids and the end mark. A caption cut at `max_tokens` has no end mark, as it does not end."""
        return [*self._pieces.encode(normalise(caption)), END][:max_tokens]

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self._pieces.decode(list(tokens)).split())
