"""SentencePiece tokenizers."""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, Literal, Self

import regex
import sentencepiece

from reelcap.base.errors import ReelcapError
from reelcap.base.files import write_file
from reelcap.base.storage import Location
from reelcap.base.text.normalisation import Style, prepared, restored
from reelcap.base.text.texts import Texts, WordCounts

Unit = Literal["subword", "word", "character"]
PAD, UNKNOWN, START, END = range(4)
SPECIAL_COUNT = 4
MIN_COUNT, MAX_VOCABULARY = 4, 16_000  # as far as the text allows
SMALL_VOCABULARY = 2000  # so few words are all kept
RARE_SHARE = 0.06  # the most text that a vocabulary of words leaves out by default
MIN_MERGES = 500
# The unigram model would spell out even a common word that is part of no other.
_MODEL_TYPES = {"subword": "bpe", "word": "word", "character": "char"}
_FIGURE = regex.compile(r"[\p{N}\p{S}%‰％#§]")


def words_to_keep(uses: Iterable[int], min_count: int | None, most: int | None) -> int:
    """How many of the commonest words a vocabulary of whole words holds, given how often each occurs.

    A limit that is None is the usual one, loosened until at most RARE_SHARE of the text is left out.
    """
    counts = sorted(uses, reverse=True)
    enough = bisect_left(list(accumulate(counts)), (1 - RARE_SHARE) * sum(counts)) + 1
    if min_count is None:
        min_count = 1 if len(counts) <= SMALL_VOCABULARY else min(MIN_COUNT, counts[enough - 1])
    return min(most or max(MAX_VOCABULARY, enough), sum(count >= min_count for count in counts))


def figures(counts: WordCounts) -> list[str]:
    """The commonest MAX_VOCABULARY words that hold a digit or a symbol, or that follow a number as a unit does."""
    found = {*filter(_FIGURE.search, counts.words), *counts.units}
    return sorted(found, key=lambda word: (-counts.words[word], word))[:MAX_VOCABULARY]


class Tokenizer:
    is_pretrained = False

    def __init__(self, model: bytes, style: Style = "lower") -> None:
        self.model, self.style = model, style
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def train(
        cls,
        captions: Iterable[str],
        unit: Unit = "subword",
        *,
        size: int | None = None,
        min_count: int | None = None,
        most: int | None = None,
        style: Style = "lower",
    ) -> Self:
        """Without `size`, the vocabulary has room for the words that occur `min_count` times, `most` at most.

        Without those limits, a vocabulary of whole words also has the rare `figures`.
        """
        counts = Texts.of(captions).word_counts(style)
        if not (words := counts.words):
            raise ReelcapError("the training captions hold no words")
        if unit != "word":  # rare words are spelt out, so the usual limits lose nothing
            min_count, most = min_count or MIN_COUNT, most or MAX_VOCABULARY
        frequent = words_to_keep(words.values(), min_count, most)
        if unit == "word" and not frequent:
            raise ReelcapError(f"no word occurs {min_count} times in the training captions: leave out data.min_count")
        # Spelling a word needs every character, and the mark for a space.
        needed = SPECIAL_COUNT + (0 if unit == "word" else len(set("".join(words))) + 1)
        if size is not None and size < needed:
            raise ReelcapError(f"a vocabulary of {size} is too small: the captions' characters alone need {needed}")
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            # No piece spans a space, so the words and their counts give the model that the sentences would.
            sentence_iterator=(f"{word}\t{count}" for word, count in words.items()),
            input_format="tsv",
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
        proto = cls(model.getvalue())._proto()
        proto.trainer_spec.ClearField("input_format")  # and the same bytes, which a shard folder's fingerprint covers
        tokenizer = cls(proto.SerializeToString(), style)
        if unit == "word" and frequent < len(words) and not (size or min_count or most):
            return tokenizer._with_pieces(f"\u2581{word}" for word in figures(counts))
        return tokenizer

    @classmethod
    def load(cls, path: Location, style: Style = "lower") -> Self:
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

    @property
    def is_by_word(self) -> bool:
        settings = self._proto().trainer_spec
        return settings.model_type == settings.WORD

    def tokens(self, caption: str) -> list[int]:
        """The ids of the whole caption, without an end mark."""
        return self._numbered(prepared(caption, self.style))

    def encode(self, caption: str, max_tokens: int) -> list[int]:
        """The caption's ids and the end mark. A caption cut at `max_tokens` has no end mark, as it does not end."""
        return self.encode_runs([caption], max_tokens)

    def encode_runs(self, runs: Sequence[str], max_tokens: int) -> list[int]:
        """The same for a sentence with gaps: an unknown token stands between each two runs of text."""
        tokens = [token for run in runs for token in (*self.tokens(run), UNKNOWN)]
        return [*tokens[:-1], END][:max_tokens]

    def decode(self, tokens: Sequence[int]) -> str:
        return restored(" ".join(self._pieces.decode(list(tokens)).split()), self.style)

    def unknown_share(self, captions: Iterable[str]) -> float:
        """The share of their words that it cannot write. One unknown token stands for any number of them in a row."""
        words = Counter(Texts.of(captions).word_counts(self.style).words)
        return sum(count for word, count in words.items() if UNKNOWN in self._numbered(word)) / max(1, words.total())

    def pieces(self) -> list[str]:
        return self._pieces.id_to_piece(list(range(len(self))))

    def extended(self, captions: Iterable[str], min_count: int | None = None, most: int | None = None) -> Self:
        """With the captions' new words or, unless it is by word, new characters. Every token keeps its number."""
        counts = Texts.of(captions).word_counts(self.style)
        words = Counter(counts.words)
        if not self.is_by_word:
            return self._with_pieces(set("".join(words)))
        wanted = [word for word, _ in words.most_common(words_to_keep(words.values(), min_count, most))]
        if not (min_count or most):
            wanted += figures(counts)
        return self._with_pieces(f"\u2581{word}" for word in wanted)

    def _with_pieces(self, wanted: Iterable[str]) -> Self:
        model = self._proto()
        lowest = min(piece.score for piece in model.pieces)
        for piece in sorted(set(wanted) - set(self.pieces())):
            model.pieces.add(piece=piece, score=lowest)
        return type(self)(model.SerializeToString(), self.style)

    def piece(self, token: int) -> str:
        """One token as text, without the space before it."""
        return self._pieces.id_to_piece(token).removeprefix("\u2581")

    def _proto(self) -> Any:
        from sentencepiece import sentencepiece_model_pb2

        return sentencepiece_model_pb2.ModelProto.FromString(self.model)  # type: ignore[attr-defined]

    def _numbered(self, text: str) -> list[int]:
        return self._pieces.encode(text)
