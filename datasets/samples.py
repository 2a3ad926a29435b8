"""One clip as members of a tar: JSON, `.npy` and JPEG, and nothing that could run code."""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from reelcap.datasets.media import load_frames
from reelcap.settings import VisualSpec

FRAMES = "frames"
JPEG_QUALITY = 92

Streams = dict[str, np.ndarray]
# From uint8 frames [N, size, size, 3] to named features [N, width].
Extractor = Callable[[np.ndarray], Streams]


@dataclass(frozen=True)
class Sample:
    id: str
    captions: dict[str, list[str]]
    pairs: list[dict[str, str]]
    streams: Streams  # features [F, width] by name, or FRAMES [F, size, size, 3]


def sample_frames(path: Path, visual: VisualSpec) -> np.ndarray:
    return load_frames(path, count=visual.frames, size=visual.encoder.size, crop_fraction=visual.encoder.crop_fraction)


def visual_members(clips: Sequence[np.ndarray], extract: Extractor | None) -> list[dict[str, bytes]]:
    """The members that store each clip's frames or, given an extractor, their features."""
    if extract is None:
        return [{f"frame{at:04d}.jpg": _jpeg(frame) for at, frame in enumerate(frames)} for frames in clips]
    ends = np.cumsum([len(frames) for frames in clips])[:-1]
    streams = {name: np.split(rows, ends) for name, rows in extract(np.concatenate(clips)).items()}
    return [{f"{name}.npy": _npy(parts[at]) for name, parts in streams.items()} for at in range(len(clips))]


def decode_streams(members: Mapping[str, bytes]) -> Streams:
    streams = {
        name.removesuffix(".npy"): np.load(io.BytesIO(data), allow_pickle=False)
        for name, data in members.items()
        if name.endswith(".npy")
    }
    if pictures := sorted(name for name in members if name.endswith(".jpg")):
        frames = (Image.open(io.BytesIO(members[name]), formats=["JPEG"]) for name in pictures)
        streams[FRAMES] = np.stack([np.asarray(frame) for frame in frames])
    return streams


def decode_sample(members: Mapping[str, bytes]) -> Sample:
    record = json.loads(members["json"])
    return Sample(record["id"], record["captions"], record["pairs"], decode_streams(members))


def _jpeg(frame: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=JPEG_QUALITY, subsampling=0)
    return buffer.getvalue()


def _npy(features: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, features.astype(np.float16))
    return buffer.getvalue()
