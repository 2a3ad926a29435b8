"""A trained model with everything that it needs to caption a raw file: safetensors, JSON and a tokenizer."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import torch
from pydantic import BaseModel

from reelcap.datasets.tokenizer import Tokenizer
from reelcap.errors import ReelcapError
from reelcap.files import Document, staged_folder
from reelcap.models.beam import DecodeConfig, beam_search
from reelcap.models.interface import Visuals
from reelcap.models.network import Network
from reelcap.models.registry import AnyModelConfig
from reelcap.models.weights import load_weights, save_weights
from reelcap.settings import ENCODER_WEIGHTS, VisualSpec
from reelcap.training.batches import vocabulary_of

WEIGHTS, TOKENIZER = "model.safetensors", "tokenizer.model"


class Validated(BaseModel):
    """Where in a run some weights are from, and their validation scores: none if the data has no such split."""

    stage: str
    step: int
    scores: dict[str, float]

    def beats(self, earlier: "Validated | None") -> bool:
        return earlier is None or not self.scores or self.scores["cider"] > earlier.scores["cider"]


class ModelCard(Document):
    FILE: ClassVar[str] = "config.json"
    KIND: ClassVar[str] = "model folder"

    model: AnyModelConfig
    visual: VisualSpec
    lang: str
    max_tokens: int
    decode: DecodeConfig
    validated: Validated | None = None


@dataclass(frozen=True)
class Model:
    card: ModelCard
    tokenizer: Tokenizer
    network: Network

    @classmethod
    def create(cls, card: ModelCard, tokenizer: Tokenizer) -> Self:
        return cls(card, tokenizer, Network(card.model, vocabulary_of(tokenizer), card.visual))

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        if not (folder / ModelCard.FILE).exists() and (folder / "model" / ModelCard.FILE).exists():
            raise ReelcapError(f"{folder} is a run's folder; its model is {folder / 'model'}")
        model = cls.create(ModelCard.load(folder), Tokenizer.load(folder / TOKENIZER))
        load_weights(model.network, folder / WEIGHTS)
        model.network.to(device).eval()
        return model

    def save(self, folder: Path, validated: Validated, shards: Path) -> None:
        """A model trained on features takes along the encoder that made them, so that it works offline."""
        with staged_folder(folder) as scratch:
            save_weights(self.network, scratch / WEIGHTS)
            self.tokenizer.save(scratch / TOKENIZER)
            if self.card.visual.store == "features":
                shutil.copyfile(shards / ENCODER_WEIGHTS, scratch / ENCODER_WEIGHTS)
            self.card.model_copy(update={"validated": validated}).save(scratch)

    @torch.no_grad()
    def write(self, visuals: Visuals, decode: DecodeConfig | None = None) -> list[str]:
        """One caption for each clip. It is decoded in fp32, so that a score does not depend on the hardware."""
        memory = self.network.eval().encode(visuals)
        found = beam_search(self.network.captioner, memory, decode or self.card.decode, self.card.max_tokens)
        return [self.tokenizer.decode(best.tokens) for (best,) in found]
