"""A model folder: a trained model with everything that it needs to caption a raw file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from pydantic import ValidationError

from reelcap.base.errors import ReelcapError
from reelcap.base.files import staged_folder
from reelcap.base.storage import Location
from reelcap.base.text.tags import language_tag
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.metrics.minimum_risk import Frequencies
from reelcap.models.card import ModelCard, ValidationResult
from reelcap.models.policy import Policy
from reelcap.models.processor import Processor
from reelcap.models.published import is_published, published_card
from reelcap.models.registry import model_class, policy_class


def read_card(folder: Location) -> ModelCard:
    if not (folder / ModelCard.FILE).exists() and (folder / "model" / ModelCard.FILE).exists():
        raise ReelcapError(f"{folder} is a run's folder; its model is {folder / 'model'}")
    return ModelCard.load(folder)


def open_card(
    folder: Location,
    precision: str | None = None,
    *,
    prompt: str | None = None,
    frames: int | None = None,
    lang: str = "en",
) -> ModelCard:
    """Return the card that `Model.load` would use, without loading any weights."""
    card = (published_card(folder, lang) if is_published(folder) else read_card(folder)).asked(prompt, frames)
    return card.model_copy(update={"decode": card.decode.with_precision(precision)})


def from_anywhere(model: Location) -> Location:
    """Name a model so that a process in another working folder finds it. A hub name stays as it is."""
    return model if is_published(model) and not model.is_dir() else model.absolute()


def load_processor(card: ModelCard, folder: Location) -> Processor:
    try:
        return model_class(card.model.name).Processor.load(card, folder)
    except ValidationError as error:  # only the processor knows its part of the card
        raise ReelcapError(f"{folder} has a damaged model card: check its {error.errors()[0]['loc'][0]}") from None


@dataclass(frozen=True)
class Model:
    card: ModelCard
    policy: Policy
    folder: Location
    others: tuple["Model", ...] = ()  # the other members of its ensemble

    @classmethod
    def create(cls, card: ModelCard, folder: Location) -> Self:
        """Build a model with random weights, and the processor whose files are in `folder`."""
        return cls(card, policy_class(card.model.name)(card, load_processor(card, folder)), folder)

    @classmethod
    def load(
        cls,
        folder: Location,
        device: torch.device,
        precision: str | None = None,
        ensemble: Sequence[Location] = (),
        *,
        prompt: str | None = None,
        frames: int | None = None,
        lang: str = "en",
    ) -> Self:
        """Open a model folder or a published model for inference. The latter is taken to write in `lang`.

        `precision`, `prompt` and `frames` replace the model's own.
        """
        model = cls.create(open_card(folder, precision, prompt=prompt, frames=frames, lang=lang), folder)
        if not is_published(folder):
            model.policy.load(folder)
        model.policy.set_precision(model.card.decode.precision, device)
        model.policy.to(device).eval()
        others = tuple(cls.load(other, device, prompt=prompt, frames=frames) for other in ensemble)
        for other in others:
            if model._input() != other._input() or not model.processor.reads_like(other.processor):
                raise ReelcapError(
                    f"{other.folder} cannot join {folder}: their encoder, frames and languages must agree, "
                    "and so must any tokenizer of the source"
                )
        return replace(model, others=others)

    @property
    def processor(self) -> Processor:
        return self.policy.processor

    @cached_property
    def frequencies(self) -> Frequencies:
        return Frequencies.load(self.folder)

    def save(self, folder: Location, validated: ValidationResult, shards: ShardFolder) -> None:
        """Write a model folder. One trained on features takes along the encoders that made them, to work offline."""
        with staged_folder(folder) as scratch:
            self.policy.save(scratch)
            files = self.processor.files() | {Frequencies.FILE: (self.folder / Frequencies.FILE).read_bytes()}
            if self.card.visual.store == "features" and self.card.model.uses_media:
                files |= dict(shards.weight_files())
            for name, content in files.items():
                (scratch / name).write_bytes(content)
            self.card.model_copy(update={"validated": validated}).save(scratch)

    def _input(self) -> tuple[object, ...]:
        return self.card.visual, self.card.model.uses_media, [language_tag(name or "") for name in self.card.task[:2]]
