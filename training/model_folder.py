"""A trained model with everything that it needs to caption a raw file: safetensors, JSON and a tokenizer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from pydantic import BaseModel

from reelcap.datasets.content_words import mask_content_words
from reelcap.datasets.reader import ShardFolder
from reelcap.datasets.tokenizer import END, PAD, START, UNKNOWN, Style, Tokenizer
from reelcap.errors import ReelcapError
from reelcap.files import Document, staged_folder
from reelcap.models.beam import DecodeConfig, Hypothesis, beam_search
from reelcap.models.interface import Memory, Sentences, Visuals, Vocabulary
from reelcap.models.network import Network
from reelcap.models.precision import autocast
from reelcap.models.registry import AnyModelConfig
from reelcap.models.weights import load_weights, save_weights
from reelcap.settings import VisualSpec
from reelcap.storage import Location

WEIGHTS, TOKENIZER, SOURCE_TOKENIZER = "model.safetensors", "tokenizer.model", "source-tokenizer.model"
MAX_SOURCE_TOKENS = 512


def main_metric(scores: Mapping[str, object]) -> str:
    """The score that models are compared by: translations have sacrebleu's."""
    return "sacrebleu" if "sacrebleu" in scores else "cider"


@dataclass(frozen=True)
class Candidate:
    """One of a clip's best captions. `tokens` gives each token's probability after those before it."""

    caption: str
    score: float  # what beam search ranks by
    tokens: list[tuple[str, float]]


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

    model: AnyModelConfig
    visual: VisualSpec
    lang: str
    max_tokens: int
    decode: DecodeConfig
    style: Style = "plain"
    source_lang: str | None = None
    source_style: Style = "plain"
    mask_source: float = 0.0
    tags: tuple[str, ...] = ()
    validated: Validated | None = None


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

    @classmethod
    def create(cls, card: ModelCard, folder: Location) -> Self:
        """With new weights, and the tokenizers in `folder`."""
        tokenizer = Tokenizer.load(folder / TOKENIZER, card.style)
        source = Tokenizer.load(folder / SOURCE_TOKENIZER, card.source_style) if card.source_lang else None
        vocabulary = Vocabulary(len(tokenizer), START, END, (PAD, UNKNOWN, START), len(source or ()))
        return cls(card, tokenizer, source, Network(card.model, vocabulary, card.visual))

    @classmethod
    def load(cls, folder: Location, device: torch.device, precision: str | None = None) -> Self:
        """`precision` replaces the one that the model decodes in."""
        card = read_card(folder)
        model = cls.create(card.model_copy(update={"decode": card.decode.with_precision(precision)}), folder)
        load_weights(model.network, folder / WEIGHTS)
        model.network.to(device).eval()
        return model

    def save(self, folder: Location, validated: Validated, shards: ShardFolder) -> None:
        """A model trained on features takes along the encoders that made them, so that it works offline."""
        with staged_folder(folder) as scratch:
            save_weights(self.network, scratch / WEIGHTS)
            self.tokenizer.save(scratch / TOKENIZER)
            if self.source_tokenizer:
                self.source_tokenizer.save(scratch / SOURCE_TOKENIZER)
            if self.card.visual.store == "features" and self.card.model.looks:
                for name, content in shards.weight_files():
                    (scratch / name).write_bytes(content)
            self.card.model_copy(update={"validated": validated}).save(scratch)

    def encode_source(self, sentence: str, mask: float, rng: np.random.Generator) -> list[int]:
        """A sentence to translate, with the share `mask` of its content words hidden."""
        assert self.source_tokenizer and self.card.source_lang
        runs = mask_content_words(sentence, self.card.source_lang, mask, rng)
        return self.source_tokenizer.encode_runs(runs, MAX_SOURCE_TOKENS)

    @torch.no_grad()
    def write(self, visuals: Visuals, decode: DecodeConfig | None = None) -> list[str]:
        """One caption for each clip."""
        decode = decode or self.card.decode
        memory = self._encode(visuals, decode)
        found = self._search(memory, decode, self.card.max_tokens)
        # A long sentence whose translation was cut off is searched again, with room for it.
        for row, length in enumerate(visuals.source.sentences.lengths.tolist() if visuals.source else []):
            if found[row][0].tokens[-1] != END and (room := 2 * length + 16) > self.card.max_tokens:
                own = {name: tensor[row : row + 1] for name, tensor in memory.items()}
                (found[row],) = self._search(own, decode, room)
        return [self.tokenizer.decode(best.tokens) for (best,) in found]

    @torch.no_grad()
    def candidates(self, visuals: Visuals, decode: DecodeConfig, best: int) -> list[list[Candidate]]:
        """Up to `best` sentences for each clip, best first."""
        model, memory = self.network.captioner, self._encode(visuals, decode)
        found = self._search(memory, decode, self.card.max_tokens, best)
        rows = [(clip, hypothesis) for clip, hypotheses in enumerate(found) for hypothesis in hypotheses]
        sentences = Sentences.pad([hypothesis.tokens for _, hypothesis in rows], self.network.device)
        with autocast(decode.precision, self.network.device):
            state = model.start(memory, torch.tensor([clip for clip, _ in rows], device=self.network.device))
            log_probs = model.score(memory, state, sentences)
        candidates: list[list[Candidate]] = [[] for _ in found]
        for (clip, hypothesis), chances in zip(rows, log_probs.exp().tolist(), strict=True):
            tokens = list(zip(map(self.tokenizer.piece, hypothesis.tokens), chances, strict=False))
            candidates[clip].append(Candidate(self.tokenizer.decode(hypothesis.tokens), hypothesis.score, tokens))
        return candidates

    def _encode(self, visuals: Visuals, decode: DecodeConfig) -> Memory:
        with autocast(decode.precision, self.network.device):
            return self.network.eval().encode(visuals)

    def _search(self, memory: Memory, decode: DecodeConfig, max_tokens: int, best: int = 1) -> list[list[Hypothesis]]:
        with autocast(decode.precision, self.network.device):
            return beam_search(self.network.captioner, memory, decode, max_tokens, best)
