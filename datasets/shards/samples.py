"""One clip as members of a tar: JSON, `.npy` and JPEG, and nothing that could run code."""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from reelcap.base.settings import VisualSpec
from reelcap.datasets.media.features import join_features, read_feature_file
from reelcap.datasets.media.frames import WHOLE, Span
from reelcap.datasets.media.loading import MediaFile, load_frames, load_whole_frames, load_windows, media_seconds

FRAMES, WINDOWS, APPEARANCE, MILLISECONDS, CLIP = "frames", "windows", "appearance", "milliseconds", "clip"
JPEG_QUALITY = 92

Streams = dict[str, np.ndarray]
# What the networks see of a clip, as uint8: FRAMES [F, size, size, 3] and, for motion, WINDOWS [F, T, size, size, 3].
# Imported features stand in for them as APPEARANCE [F, width].
Pixels = dict[str, np.ndarray]
# For each kind of pixels, the network from N of them to named features [N, ..., width]. Empty to store frames.
# A chat model gets whole FRAMES and how many MILLISECONDS they span, and its extractor, CLIP, takes one clip's.
Extractors = Mapping[str, Callable[[Any], Streams]]


@dataclass(frozen=True)
class Sample:
    id: str
    captions: dict[str, list[str]]
    pairs: list[dict[str, str]]
    streams: Streams  # features [F, ..., width] by name, or FRAMES [F, size, size, 3]
    prompts: dict[str, list[str]] = field(default_factory=dict)  # as in Clip


def sample_pixels(path: Path | MediaFile, visual: VisualSpec, span: Span = WHOLE) -> Pixels:
    count, encoder, motion = visual.frames, visual.encoder, visual.motion
    if encoder.revision:
        frames = load_whole_frames(path, count=count, longest=encoder.size, span=span)
        seconds = media_seconds(path) or 0
        length = min(seconds, span[1] or seconds) - (span[0] or 0)
        return {FRAMES: frames, MILLISECONDS: np.array(max(1, round(1000 * length)))}
    pixels = {FRAMES: load_frames(path, count=count, size=encoder.size, crop_fraction=encoder.crop_fraction, span=span)}
    if motion:
        pixels[WINDOWS] = load_windows(
            path, count=count, length=motion.window, size=motion.size, resize=motion.resize, span=span
        )
    return pixels


def read_pixels(file: MediaFile, visual: VisualSpec, span: Span = WHOLE) -> Pixels:
    """The same for a file that a user gives a model, which holds features if the model's were imported."""
    if not visual.is_imported:
        return sample_pixels(file, visual, span)
    features = [read_feature_file(file.path)]
    return {APPEARANCE: join_features(features, visual.frames, visual.streams[APPEARANCE], file.path)}


def visual_members(clips: Sequence[Pixels], extractors: Extractors) -> list[dict[str, bytes]]:
    """The members that store each clip's frames or, given extractors, its features."""
    if APPEARANCE in clips[0]:
        return [{f"{APPEARANCE}.npy": _npy(clip[APPEARANCE])} for clip in clips]
    if not extractors:
        return [
            {f"frame{at:04d}.jpg": _jpeg(frame) for at, frame in enumerate(clip[FRAMES])}
            | ({f"{MILLISECONDS}.npy": _npy(clip[MILLISECONDS], None)} if MILLISECONDS in clip else {})
            for clip in clips
        ]
    if CLIP in extractors:
        return [{f"{name}.npy": _npy(array, None) for name, array in extractors[CLIP](clip).items()} for clip in clips]
    ends = np.cumsum([len(clip[FRAMES]) for clip in clips])[:-1]
    streams = {
        name: np.split(rows, ends)
        for kind, extract in extractors.items()
        for name, rows in extract(np.concatenate([clip[kind] for clip in clips])).items()
    }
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
    return Sample(record["id"], record["captions"], record["pairs"], decode_streams(members), record.get("prompts", {}))


def _jpeg(frame: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=JPEG_QUALITY, subsampling=0)
    return buffer.getvalue()


def _npy(features: np.ndarray, dtype: type | None = np.float16) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.asarray(features, dtype))
    return buffer.getvalue()
