"""From raw files to a model's input, by the same route as a shard's samples."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import torch

from reelcap.base.settings import ENCODER_WEIGHTS, MOTION_WEIGHTS, VisualSpec
from reelcap.base.storage import Location
from reelcap.datasets.media.features import FEATURE_EXTENSIONS, join_features, read_feature_file
from reelcap.datasets.media.files import MediaError
from reelcap.datasets.media.frames import WHOLE, Span
from reelcap.datasets.media.loading import MediaFile
from reelcap.datasets.shards.prefetch import DECODE_THREADS, prefetch
from reelcap.datasets.shards.samples import (
    APPEARANCE,
    CLIP,
    FRAMES,
    WINDOWS,
    Extractors,
    Pixels,
    Streams,
    decode_streams,
    sample_pixels,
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
        for streams in self.read_parts((path, WHOLE) for path in paths):
            if isinstance(streams, MediaError):
                raise streams
            yield streams

    def read_parts(self, parts: Iterable[tuple[Path, Span]]) -> Iterator[Streams | MediaError]:
        """Each thread keeps its file open and moves on through it, so a video's parts in order cost linear time."""
        files: dict[int, MediaFile] = {}  # by thread

        def decode(part: tuple[Path, Span]) -> Pixels | MediaError:
            (path, span), thread = part, threading.get_ident()
            if thread in files and files[thread].path != path:
                files.pop(thread).close()
            return self._decode(files.setdefault(thread, MediaFile(path)), span)

        try:
            with closing(prefetch(decode, parts, threads=DECODE_THREADS, ahead=clips_ahead(self.visual))) as decoded:
                for pixels in decoded:
                    if isinstance(pixels, MediaError) or self.visual.encoder.revision:  # a chat model has its own tower
                        yield pixels
                    else:
                        yield decode_streams(visual_members([pixels], self._extractors)[0])
        finally:
            for file in files.values():
                file.close()

    def _decode(self, file: MediaFile, span: Span) -> Pixels | MediaError:
        path = file.path
        try:
            if not self.visual.is_imported:
                return sample_pixels(file, self.visual, span)
            if path.suffix.lower() not in FEATURE_EXTENSIONS:
                raise MediaError(path, "this model was trained on imported features: give the clip's .npy or .npz")
            width = self.visual.streams[APPEARANCE]
            return {APPEARANCE: join_features([read_feature_file(path)], self.visual.frames, width, path)}
        except MediaError as error:
            return error
