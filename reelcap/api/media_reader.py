"""From raw files to a model's input, by the same route as a shard's samples."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from reelcap.datasets.prefetch import prefetch
from reelcap.datasets.samples import Streams, decode_streams, sample_frames, visual_members
from reelcap.datasets.writer import DECODE_THREADS
from reelcap.models.encoders import FrameEncoder
from reelcap.models.weights import load_weights
from reelcap.settings import ENCODER_WEIGHTS, VisualSpec


class MediaReader:
    """Gives a file's streams as shards built with `visual` store them. `folder` holds `visual.weight_files()`."""

    def __init__(self, visual: VisualSpec, folder: Path, device: torch.device) -> None:
        self.visual, self._extract = visual, None
        if visual.store == "features":
            encoder = FrameEncoder(visual.encoder)
            load_weights(encoder, folder / ENCODER_WEIGHTS)
            self._extract = encoder.for_extraction(device).extract

    def read(self, paths: Iterable[Path]) -> Iterator[Streams]:
        for frames in prefetch(lambda path: sample_frames(path, self.visual), paths, threads=DECODE_THREADS, ahead=16):
            yield decode_streams(visual_members([frames], self._extract)[0])
