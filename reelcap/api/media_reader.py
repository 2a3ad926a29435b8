"""From raw files to a model's input, by the same route as a shard's samples."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import torch

from reelcap.datasets.prefetch import prefetch
from reelcap.datasets.samples import FRAMES, WINDOWS, Extractors, Streams, decode_streams, sample_pixels, visual_members
from reelcap.datasets.writer import DECODE_THREADS, clips_ahead
from reelcap.models.encoders import FrameEncoder, MotionEncoder
from reelcap.models.weights import load_weights
from reelcap.settings import ENCODER_WEIGHTS, MOTION_WEIGHTS, VisualSpec
from reelcap.storage import Location

Encoders = dict[str, FrameEncoder | MotionEncoder]  # by the name of their file of weights

_READS = {ENCODER_WEIGHTS: FRAMES, MOTION_WEIGHTS: WINDOWS}


def as_extractors(encoders: Encoders, device: torch.device) -> Extractors:
    return {_READS[file]: encoder.for_extraction(device).extract for file, encoder in encoders.items()}


def load_extractors(visual: VisualSpec, folder: Location, device: torch.device) -> Extractors:
    """The encoders that make the features of `visual`, with their weights from `folder`."""
    encoders: Encoders = {}
    if visual.store == "features":
        encoders[ENCODER_WEIGHTS] = FrameEncoder(visual.encoder)
    if visual.motion:
        encoders[MOTION_WEIGHTS] = MotionEncoder(visual.motion)
    for file, encoder in encoders.items():
        load_weights(encoder, folder / file)
    return as_extractors(encoders, device)


class MediaReader:
    """Gives a file's streams as shards built with `visual` store them. `folder` holds `visual.weight_files()`."""

    def __init__(self, visual: VisualSpec, folder: Location, device: torch.device) -> None:
        self.visual, self._extractors = visual, load_extractors(visual, folder, device)

    def read(self, paths: Iterable[Path]) -> Iterator[Streams]:
        decode = partial(sample_pixels, visual=self.visual)
        for pixels in prefetch(decode, paths, threads=DECODE_THREADS, ahead=clips_ahead(self.visual)):
            yield decode_streams(visual_members([pixels], self._extractors)[0])
