"""The processor of a Captioner: stored features or frames as they are, and text through SentencePiece."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import torch
from pydantic import BaseModel

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location
from reelcap.base.text.content_words import mask_content_words
from reelcap.base.text.normalisation import Style, word_style
from reelcap.base.text.scripts import is_scored_by_character, scored_language
from reelcap.base.text.tags import as_in_format_1, is_format_1, same_language
from reelcap.base.text.texts import Texts
from reelcap.base.text.tokenizer import END, PAD, START, UNKNOWN, Tokenizer, Unit
from reelcap.models.batch import Batch, Completions, Sentences
from reelcap.models.captioner.coverage import Coverage
from reelcap.models.captioner.inputs import SourceSentences, Visuals
from reelcap.models.config import MOST_TOKENS, DataConfig
from reelcap.models.decoding import Vocabulary
from reelcap.models.processor import ClipInput, Corpus, Processor
from reelcap.models.transfer import to_device

if TYPE_CHECKING:
    from reelcap.models.card import ModelCard

TOKENIZER, SOURCE_TOKENIZER = "tokenizer.model", "source-tokenizer.model"
MAX_SOURCE_TOKENS = 512  # unless a training source is longer
# Frames take far more memory than features do on their way through the network.
_FRAMES_IN_BATCH = {"features": 1024, "frames": 64}
_MOST_IN_BATCH, _USUAL_IMPORTED_ROWS = 128, 32


class TextSpec(BaseModel):
    """What the processor keeps in the model card."""

    style: Style = "plain"
    source_style: Style = "plain"
    max_source_tokens: int = MAX_SOURCE_TOKENS


class CaptionerProcessor(Processor):
    Spec: ClassVar[type[TextSpec]] = TextSpec

    def __init__(self, card: "ModelCard", spec: TextSpec, tokenizer: Tokenizer, source: Tokenizer | None) -> None:
        super().__init__(card)
        self.spec, self.tokenizer, self.source_tokenizer = spec, tokenizer, source

    @classmethod
    def fit(cls, card: "ModelCard", config: DataConfig, corpus: Corpus, start: Self | None) -> tuple[Self, list[str]]:
        if card.visual.encoder.revision:
            raise ReelcapError(
                f"the shards were built for {card.visual.encoder.name} to read: train it with tune-small or tune, "
                f"or build others for {card.model.name} with an --encoder such as resnet50"
            )
        fitted = cls.with_new_tokenizers(card, config, corpus, start)
        targets = Coverage.measure(fitted.tokenizer, corpus.targets)
        card.max_tokens = config.max_tokens or max(targets.full_limit, start.card.max_tokens if start else 0)
        if not config.max_tokens:
            card.usual_tokens = max(targets.usual_limit, start.card.decode_tokens if start else 0)
        warnings = targets.check(card.max_tokens, "training")
        if fitted.source_tokenizer:
            sources = Coverage.measure(fitted.source_tokenizer, corpus.prompts)
            fitted.spec.max_source_tokens = max(sources.full_limit, (start or fitted).spec.max_source_tokens)
            warnings += sources.check(fitted.spec.max_source_tokens, "source")
        card.processor = fitted.spec.model_dump(mode="json")
        return fitted, warnings

    @classmethod
    def with_new_tokenizers(cls, card: "ModelCard", config: DataConfig, corpus: Corpus, start: Self | None) -> Self:
        """Train the tokenizers, or extend those of `start` where the language stays the same."""
        old = start.tokenizer if start and same_language(start.card.lang, card.lang) else None
        if card.source_lang is None:
            tokenizer = _caption_tokenizer(config, corpus, card.lang, old)
            return cls(card, cls.Spec(style=tokenizer.style), tokenizer, None)
        # A translation keeps its case and punctuation, except by word, where "dog." would be a word of its own.
        style = _style(corpus.targets, card.lang, by_word=True) if _is_by_word(config, old) else "verbatim"
        tokenizer = _trained(config, corpus.targets, style, old)
        old = start.source_tokenizer if start and same_language(start.card.source_lang, card.source_lang) else None
        source_style = _style(corpus.prompts, card.source_lang, by_word=_is_by_word(config, old))
        source = _trained(config, corpus.prompts, source_style, old)
        return cls(card, cls.Spec(style=style, source_style=source_style), tokenizer, source)

    @classmethod
    def load(cls, card: "ModelCard", folder: Location) -> Self:
        spec = cls.Spec.model_validate(card.processor)
        source = Tokenizer.load(folder / SOURCE_TOKENIZER, spec.source_style) if card.task.translates else None
        return cls(card, spec, Tokenizer.load(folder / TOKENIZER, spec.style), source)

    def files(self) -> dict[str, bytes]:
        source = {SOURCE_TOKENIZER: self.source_tokenizer.model} if self.source_tokenizer else {}
        return {TOKENIZER: self.tokenizer.model} | source

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(len(self.tokenizer), START, END, (PAD, UNKNOWN, START), len(self.source_tokenizer or ()))

    @property
    def batch_size(self) -> int:
        if not self.card.model.uses_media:
            return _MOST_IN_BATCH
        visual = self.card.visual
        frames = min(visual.frames, _USUAL_IMPORTED_ROWS) if visual.is_imported else visual.frames
        return max(1, min(_MOST_IN_BATCH, _FRAMES_IN_BATCH[visual.store] // frames))

    def __call__(
        self, clips: Sequence[ClipInput], device: torch.device, stage: str | None = None, mask_prompts: float = 0.0
    ) -> Batch:
        examples = [example for clip in clips for example in clip.examples]
        most = self.card.max_tokens if stage else MOST_TOKENS
        encoded = [
            [self.tokenizer.encode(text, most) for text in example.references] or [[UNKNOWN]] for example in examples
        ]
        references = Sentences.pad([sentence for own in encoded for sentence in own], device)
        owners = to_device(torch.tensor([number for number, own in enumerate(encoded) for _ in own]), device)
        source = self._source_sentences(clips, device, mask_prompts) if self.source_tokenizer else None
        return Batch(
            ids=[example.id for example in examples],
            inputs=Visuals.pad([clip.streams for clip in clips], device, source),
            references=Completions(references, owners),
            loss_mask=references.mask() & (references.tokens != UNKNOWN),
            has_references=to_device(torch.tensor([bool(example.references) for example in examples]), device),
            longest_answers=[2 * length + 16 for length in source.sentences.lengths.tolist()] if source else [],
        )

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(tokens)

    def piece(self, token: int) -> str:
        return self.tokenizer.piece(token)

    def has_ended(self, tokens: Sequence[int]) -> bool:
        return tokens[-1] == END

    def check_prompt(self, prompt: str) -> None:
        most = self.spec.max_source_tokens
        if self.source_tokenizer and not self.has_ended(self.source_tokenizer.encode(prompt, most)):
            raise ReelcapError(f"{prompt[:40]!r}... is over {most} tokens: give one sentence at a time")

    def reads_like(self, other: Processor) -> bool:
        if not isinstance(other, CaptionerProcessor):
            return False
        own, theirs = (one.source_tokenizer and one.source_tokenizer.model for one in (self, other))
        return own == theirs

    def writes_like(self, other: Processor) -> bool:
        return isinstance(other, CaptionerProcessor) and self.tokenizer.pieces() == other.tokenizer.pieces()

    def encode_source(self, sentence: str, mask: float, rng: np.random.Generator) -> list[int]:
        """Tokenize a sentence to translate, with the share `mask` of its content words hidden."""
        lang = self.card.source_lang
        assert self.source_tokenizer and lang
        runs = mask_content_words(
            sentence, as_in_format_1(lang) if is_format_1(self.card.scored_as) else lang, mask, rng
        )
        return self.source_tokenizer.encode_runs(runs, self.spec.max_source_tokens)

    def _source_sentences(self, clips: Sequence[ClipInput], device: torch.device, mask: float) -> SourceSentences:
        rows = [(number, clip, example) for number, clip in enumerate(clips) for example in clip.examples]
        return SourceSentences(
            Sentences.pad([self.encode_source(example.prompt, mask, clip.rng) for _, clip, example in rows], device),
            to_device(torch.tensor([number for number, _, _ in rows]), device),
            to_device(torch.tensor([clip.key if example.references else -1 for _, clip, example in rows]), device),
        )


def _caption_tokenizer(config: DataConfig, corpus: Corpus, lang: str, old: Tokenizer | None) -> Tokenizer:
    """By default it is the shards' own, which has seen the captions' spaces, so Chinese keeps them."""
    from_shards = old is None and config.tokenizer == "shards"
    keeps_spaces = from_shards or (old is not None and old.style in ("lower", "plain"))
    style = _style(corpus.targets, lang, by_word=_is_by_word(config, old), keeps_spaces=keeps_spaces)
    if from_shards:  # those of format 1 lack signs such as %
        return Tokenizer(corpus.shard_tokenizer().model, style).extended(corpus.targets)
    return _trained(config, corpus.targets, style, old)


def _is_by_word(config: DataConfig, old: Tokenizer | None) -> bool:
    return old.is_by_word if old else config.tokenizer == "word"


def _style(texts: Texts, lang: str, *, by_word: bool, keeps_spaces: bool = False) -> Style:
    lang = scored_language(lang, texts.summary.spread)
    if by_word:
        return word_style(lang)
    return "characters" if is_scored_by_character(lang) and not keeps_spaces else "lower"


def _trained(config: DataConfig, texts: Texts, style: Style, old: Tokenizer | None) -> Tokenizer:
    if old:
        return Tokenizer(old.model, style).extended(texts, config.min_count, config.max_vocabulary)
    unit: Unit = "subword" if config.tokenizer == "shards" else config.tokenizer
    return Tokenizer.train(texts, unit, min_count=config.min_count, most=config.max_vocabulary, style=style)
