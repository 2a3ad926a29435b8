"""Captioning raw files. This imports neither Ray, DeepSpeed nor MLflow."""

from collections.abc import Sequence
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np

from reelcap.api.paths import as_paths
from reelcap.datasets.prefetch import prefetch
from reelcap.datasets.samples import Streams, decode_streams, sample_frames, visual_members
from reelcap.datasets.writer import DECODE_THREADS
from reelcap.models.encoders import FrameEncoder
from reelcap.models.precision import best_device
from reelcap.models.weights import load_weights
from reelcap.settings import ENCODER_WEIGHTS
from reelcap.training.batches import stack_visuals
from reelcap.training.model_folder import Model
from reelcap.training.prediction import batch_size


class CaptionModel:
    """A model folder, loaded once to caption many files."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self._model = Model.load(Path(folder), best_device())
        self._extract = None
        if self._model.card.visual.store == "features":
            encoder = FrameEncoder(self._model.card.visual.encoder)
            load_weights(encoder, Path(folder) / ENCODER_WEIGHTS)
            self._extract = encoder.for_extraction(self._model.network.device).extract

    def caption(
        self, media: str | PathLike[str] | Sequence[str | PathLike[str]], *, beam: int | None = None
    ) -> list[str]:
        """One caption for each video or image. `beam` defaults to the recipe's."""
        visual, decode = self._model.card.visual, self._model.card.decode.with_beam(beam)
        clips = prefetch(lambda path: sample_frames(path, visual), as_paths(media), threads=DECODE_THREADS, ahead=16)
        captions: list[str] = []
        while batch := [self._as_stored(frames) for frames in islice(clips, batch_size(self._model))]:
            captions += self._model.write(stack_visuals(batch, self._model.network.device), decode)
        return captions

    def _as_stored(self, frames: np.ndarray) -> Streams:
        """Through a shard's own encoding, so that the model sees what it would see in training."""
        return decode_streams(visual_members([frames], self._extract)[0])


def caption(
    model: str | PathLike[str], media: str | PathLike[str] | Sequence[str | PathLike[str]], *, beam: int | None = None
) -> list[str]:
    """One caption for each video or image, from a model folder."""
    return CaptionModel(model).caption(media, beam=beam)
