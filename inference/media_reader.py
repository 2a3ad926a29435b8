"""From raw files to a model's input, by the same route as a shard's samples."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import torch

from reelcap.base.settings import ENCODER_WEIGHTS, MOTION_WEIGHTS, VisualSpec
from reelcap.base.storage import Location
from reelcap.datasets.media.features import FEATURE_EXTENSIONS, NEEDS_FEATURES
from reelcap.datasets.media.files import MediaError
from reelcap.datasets.media.loading import MediaFile
from reelcap.datasets.shards.prefetch import DECODE_THREADS, prefetch
from reelcap.datasets.shards.samples import (
    CLIP,
    FRAMES,
    WINDOWS,
    Extractors,
    Pixels,
    Streams,
    decode_streams,
    read_pixels,
    visual_members,
)
from reelcap.datasets.shards.writer import clips_ahead
from reelcap.models.encoders import FrameEncoder, MotionEncoder
from reelcap.models.hub.visual_tokens import VisualTokenEncoder
from reelcap.models.weights import load_weights

Encoders = dict[str, FrameEncoder | MotionEncoder | VisualTokenEncoder]  # by their file of weights, or CLIP

_READS = {ENCODER_WEIGHTS: FRAMES, MOTION_WEIGHTS: WINDOWS, CLIP: CLIP}


def as_extractors(encoders: Encoders, device: torch.device) -> Extractors:
    return {_READS[file]: encoder.for_extraction(device).extract for file, encoder in encoders.items()}


def load_extractors(visual: VisualSpec, folder: Location, device: torch.device) -> Extractors:
    """The encoders that make the features of `visual`, with their weights from `folder`."""
    if visual.encoder.revision and visual.store == "features":
        return as_extractors({CLIP: VisualTokenEncoder.of(visual.encoder)}, device)
    encoders: Encoders = {}
    if visual.store == "features" and not visual.is_imported:
        encoders[ENCODER_WEIGHTS] = FrameEncoder(visual.encoder)
    if visual.motion:
        encoders[MOTION_WEIGHTS] = MotionEncoder(visual.motion)
    for file, encoder in encoders.items():
        load_weights(encoder, folder / file)
    return as_extractors(encoders, device)


class MediaReader:
    """Gives a file's streams as shards built with `visual` store them. `folder` holds `visual.weight_files()`."""

    def __init__(self, visual: VisualSpec, folder: Location, device: torch.device) -> None:
        self.visual, self._extractors = (
            visual,
            {} if visual.encoder.revision else load_extractors(visual, folder, device),
        )

    def read(self, paths: Iterable[Path]) -> Iterator[Streams]:
        """Decode ahead in threads. Raises MediaError at the first file that cannot be used."""
        with closing(prefetch(self._decode, paths, threads=DECODE_THREADS, ahead=clips_ahead(self.visual))) as decoded:
            yield from map(self.streams, decoded)

    def streams(self, pixels: Pixels) -> Streams:
        if self.visual.encoder.revision:  # a chat model has its own tower
            return pixels
        return decode_streams(visual_members([pixels], self._extractors)[0])

    def _decode(self, path: Path) -> Pixels:
        if self.visual.is_imported and path.suffix.lower() not in FEATURE_EXTENSIONS:
            raise MediaError(path, NEEDS_FEATURES)
        with closing(MediaFile(path)) as file:
            return read_pixels(file, self.visual)
