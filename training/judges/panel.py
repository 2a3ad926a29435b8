"""A run's judges. They are pickled by name, and load where they are first used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
import torch

from reelcap.base.storage import Location
from reelcap.eval.metrics.clip_score import mean_direction
from reelcap.models.judges.language import FluencyModel
from reelcap.models.judges.matching import Matcher
from reelcap.training.judges.pictures import PictureTable

_REMEMBERED_CLIPS = 32_768  # whose references' vector is kept: 100 MB with SigLIP base


@dataclass
class Panel:
    """It provides `Judges`. A model that the run does not need is None.

    No vector depends on what was asked before, so a resumed run gets the same rewards to the last bit.
    """

    clip_model: str | None
    fluency_model: str | None
    folder: Location  # of the PictureTable
    device: torch.device | None  # None for a GPU, if the process sees one

    @property
    def shift(self) -> float:
        return self._matcher.shift

    def load(self) -> None:
        """Raises ReelcapError if a model or the pictures cannot be read."""
        if self.clip_model:
            _ = self._matcher, self._table
        if self.fluency_model:
            _ = self._language_model

    def embed(self, captions: Sequence[str]) -> np.ndarray:
        return self._embed_latest(tuple(captions))

    def embed_references(self, references: Sequence[Sequence[str]]) -> np.ndarray:
        return np.stack([self._embed_references(tuple(own)) for own in references])

    def pictures(self, ids: Sequence[str]) -> np.ndarray:
        return self._table[ids]

    def pictures_of(self, split: str) -> np.ndarray:
        return self._table.of_split(split)

    def losses(self, captions: Sequence[str]) -> np.ndarray:
        return _once_each(self._language_model.losses, captions)

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(str(self.clip_model), self.device)

    @cached_property
    def _language_model(self) -> FluencyModel:
        return FluencyModel(str(self.fluency_model), self.device)

    @cached_property
    def _table(self) -> PictureTable:
        return PictureTable(self.folder)

    @cached_property
    def _embed_latest(self) -> Callable[[tuple[str, ...]], np.ndarray]:
        """The rewards of a mix ask for the same captions in turn."""
        return lru_cache(1)(partial(_once_each, self._matcher.embed_texts))

    @cached_property
    def _embed_references(self) -> Callable[[tuple[str, ...]], np.ndarray]:
        return lru_cache(_REMEMBERED_CLIPS)(lambda texts: mean_direction(self._matcher.embed_texts(texts)))


def _once_each(function: Callable[[list[str]], np.ndarray], texts: Sequence[str]) -> np.ndarray:
    places: dict[str, int] = {}
    rows = [places.setdefault(text, len(places)) for text in texts]
    return function(list(places))[rows]
