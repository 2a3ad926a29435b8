"""A trained model with everything that it needs to caption a raw file: safetensors, JSON and a tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np
import torch
from pydantic import BaseModel

from reelcap.base.errors import ReelcapError
from reelcap.base.files import Document, staged_folder
from reelcap.base.settings import LanguageSpec, VisualSpec
from reelcap.base.storage import Location
from reelcap.base.text.content_words import mask_content_words
from reelcap.base.text.normalisation import Style
from reelcap.base.text.tags import as_in_format_1, language_tag
from reelcap.base.text.tokenizer import END, PAD, START, UNKNOWN, Tokenizer
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.metrics.frequencies import Frequencies
from reelcap.eval.titles import main_metric
from reelcap.models.captioner.base import Vocabulary
from reelcap.models.captioner.policy import Network
from reelcap.models.decoding.beam import DecodeConfig
from reelcap.models.pretrained.tokenizer import PretrainedTokenizer
from reelcap.models.registry import AnyModelConfig
from reelcap.models.tuning import merged_weights
from reelcap.models.weights import load_weights, tensor_bytes

WEIGHTS, TOKENIZER, SOURCE_TOKENIZER = "model.safetensors", "tokenizer.model", "source-tokenizer.model"
PRETRAINED_TOKENIZER = "tokenizer.json"
MAX_SOURCE_TOKENS = 512  # unless a training source is longer


class Validated(BaseModel):
    """Where in a run some weights are from, and their validation scores: none if the data has no such split."""

    stage: str
    step: int
    scores: dict[str, float]

    def beats(self, earlier: "Validated | None") -> bool:
        metric = main_metric(self.scores)
        return earlier is None or not self.scores or self.scores[metric] > earlier.scores[metric]


class ModelCard(Document):
    FILE: ClassVar[str] = "config.json"
    KIND: ClassVar[str] = "model folder"
    VERSION: ClassVar[int] = 2

    model: AnyModelConfig
    visual: VisualSpec
    lang: str  # as the shards spell it
    max_tokens: int
    decode: DecodeConfig
    style: Style = "plain"
    source_lang: str | None = None
    source_style: Style = "plain"
    mask_source: float = 0.0
    tags: tuple[str, ...] = ()
    validated: Validated | None = None
    language: LanguageSpec | None = None
    max_source_tokens: int = MAX_SOURCE_TOKENS
    scored_as: str | None = None  # the tag of the language that the text is really in; None in format 1
    usual_tokens: int | None = None  # room for all but the outliers among the training sentences

    @property
    def decode_tokens(self) -> int:
        """Where sampling and beam search stop. A sentence that loops runs this far, so one outlier must not set it."""
        return min(self.max_tokens, self.usual_tokens or self.max_tokens)

    @property
    def tokenize_as(self) -> str:
        """The language for finding words in rewards, tags and the choice among samples, as when training began."""
        return self.scored_as or as_in_format_1(self.lang)

    def tokenizers(self, folder: Location) -> tuple[Tokenizer, Tokenizer | None]:
        """Of the language that is written, and of any that is translated from."""
        if spec := self.language:
            read = partial(PretrainedTokenizer.read, folder / PRETRAINED_TOKENIZER)
            return read(self.style, spec.written_ids()), read(
                self.source_style, spec.read_ids()
            ) if self.source_lang else None
        source = Tokenizer.load(folder / SOURCE_TOKENIZER, self.source_style) if self.source_lang else None
        return Tokenizer.load(folder / TOKENIZER, self.style), source


def read_card(folder: Location) -> ModelCard:
    if not (folder / ModelCard.FILE).exists() and (folder / "model" / ModelCard.FILE).exists():
        raise ReelcapError(f"{folder} is a run's folder; its model is {folder / 'model'}")
    return ModelCard.load(folder)


@dataclass(frozen=True)
class Model:
    card: ModelCard
    tokenizer: Tokenizer
    source_tokenizer: Tokenizer | None
    network: Network
    folder: Location
    others: tuple["Model", ...] = ()  # that write with it, as an ensemble

    @classmethod
    def create(cls, card: ModelCard, folder: Location) -> Self:
        """With new weights, and the tokenizers in `folder`."""
        tokenizer, source = card.tokenizers(folder)
        vocabulary = Vocabulary(len(tokenizer), START, END, (PAD, UNKNOWN, START), len(source or ()), card.language)
        return cls(card, tokenizer, source, Network(card.model, vocabulary, card.visual), folder)

    @classmethod
    def load(
        cls, folder: Location, device: torch.device, precision: str | None = None, ensemble: Sequence[Location] = ()
    ) -> Self:
        """`precision` replaces the one that the model decodes in. The models in `ensemble` write with it."""
        card = read_card(folder)
        model = cls.create(card.model_copy(update={"decode": card.decode.with_precision(precision)}), folder)
        load_weights(model.network, folder / WEIGHTS)
        model.network.to(device).eval()
        others = tuple(cls.load(other, device) for other in ensemble)
        for other in others:
            if model._input() != other._input():
                raise ReelcapError(
                    f"{other.folder} cannot join {folder}: their encoder, frames and languages must agree"
                    + ", and so must the tokenizer of the source" * bool(card.source_lang)
                )
        return replace(model, others=others)

    @cached_property
    def frequencies(self) -> Frequencies:
        return Frequencies.load(self.folder)

    def _input(self) -> tuple[object, ...]:
        card, source = self.card, self.source_tokenizer
        languages = language_tag(card.lang), language_tag(card.source_lang or "")
        return card.visual, card.model.looks, languages, source and source.model

    def save(self, folder: Location, validated: Validated, shards: ShardFolder) -> None:
        """A model trained on features takes along the encoders that made them, so that it works offline."""
        with staged_folder(folder) as scratch:
            (scratch / WEIGHTS).write_bytes(tensor_bytes(merged_weights(self.network)))
            (scratch / Frequencies.FILE).write_bytes((self.folder / Frequencies.FILE).read_bytes())
            self.tokenizer.save(scratch / (PRETRAINED_TOKENIZER if self.card.language else TOKENIZER))
            if self.source_tokenizer and not self.card.language:
                self.source_tokenizer.save(scratch / SOURCE_TOKENIZER)
            if self.card.visual.store == "features" and self.card.model.looks:
                for name, content in shards.weight_files():
                    (scratch / name).write_bytes(content)
            self.card.model_copy(update={"validated": validated}).save(scratch)

    def encode_source(self, sentence: str, mask: float, rng: np.random.Generator) -> list[int]:
        """A sentence to translate, with the share `mask` of its content words hidden."""
        assert self.source_tokenizer and self.card.source_lang
        lang = self.card.source_lang if self.card.scored_as else as_in_format_1(self.card.source_lang)
        runs = mask_content_words(sentence, lang, mask, rng)
        return self.source_tokenizer.encode_runs(runs, self.card.max_source_tokens)
