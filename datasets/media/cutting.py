"""Cutting a video into parts: at its scene changes, or by the clock."""

from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, inf
from statistics import median

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.datasets.media.frames import WHOLE, Span
from reelcap.datasets.media.loading import AS_SHOWN, MediaFile

MIN_PART_SECONDS, MIN_SHOT_SECONDS, MAX_SHOT_SECONDS = 0.1, 1.0, 30.0
_THUMBNAIL_SIDE, _NEIGHBOURS = 96, 2
_COLOUR_DISTANCE, _COLOUR_RATIO = 0.2, 2  # chosen on seed 0 of `benchmarks/archive.py shots`


@dataclass(frozen=True)
class Cutting:
    """With neither field, files stay whole."""

    window: float | None = None
    shots: tuple[float, float] | None = None  # the shortest and the longest, in seconds

    @classmethod
    def choose(cls, window: float | None, shots: bool, min_shot: float | None, max_shot: float | None) -> "Cutting":
        """Raises ReelcapError for options that are out of range or contradict each other."""
        if window is not None and not MIN_PART_SECONDS <= window < inf:
            raise ReelcapError(f"--window is at least {MIN_PART_SECONDS} seconds, not {window}")
        if shots and window:
            raise ReelcapError("--shots cuts at scene changes and --window by the clock: choose one")
        if not shots:
            if min_shot is not None or max_shot is not None:
                raise ReelcapError("--min-shot and --max-shot go with --shots")
            return cls(window)
        shortest = MIN_SHOT_SECONDS if min_shot is None else min_shot
        longest = max(MAX_SHOT_SECONDS, 2 * shortest) if max_shot is None else max_shot
        if not MIN_PART_SECONDS <= shortest <= longest / 2 < inf:
            raise ReelcapError(
                f"--min-shot is at least {MIN_PART_SECONDS} seconds, and --max-shot at least twice that, "
                f"so that a long shot can be divided; they are {shortest:g} and {longest:g}"
            )
        return cls(shots=(shortest, longest))

    def __bool__(self) -> bool:
        return bool(self.window or self.shots)

    def spans(self, file: MediaFile) -> list[Span]:
        """A still image stays whole. Raises MediaError."""
        if not (seconds := file.info().seconds if self else None):
            return [WHOLE]
        if self.shots:
            starts = shot_starts(scene_changes(file), seconds, *self.shots)
        else:  # a rest of under half a window joins the last one
            assert self.window
            starts = [0.0, *(number * self.window for number in range(1, round(seconds / self.window)))]
        return [(round(start, 3), round(end, 3)) for start, end in pairwise([*starts, seconds])]


def scene_changes(file: MediaFile) -> Iterator[tuple[float, float]]:
    """Yield the time of each frame that begins a new scene, and how much its colours differ. One pass decodes all.

    PySceneDetect compares pixels with the neighbours' change, and so misses cuts amid fast motion or at a low frame
    rate. A jump of the colour histogram counts too.
    """
    from scenedetect import AdaptiveDetector, FrameTimecode

    detector, before = AdaptiveDetector(min_scene_len=0, window_width=_NEIGHBOURS), None
    recent: deque[tuple[float, float]] = deque(maxlen=2 * _NEIGHBOURS + 1)
    with file.sampler(AS_SHOWN, AS_SHOWN) as sampler:
        for number, (seconds, picture) in enumerate(sampler.thumbnails(_THUMBNAIL_SIDE)):
            colours = _colours(picture)
            recent.append((seconds, 0.0 if before is None else 1 - float(colours @ before)))
            # The detector is given frame numbers, as the frame rate may vary. It answers for the middle of `recent`.
            is_cut, before = detector.process_frame(FrameTimecode(number, 1.0), picture), colours
            if len(recent) == recent.maxlen:
                distances = [distance for _, distance in recent]
                own = distances.pop(_NEIGHBOURS)
                if is_cut or own > max(_COLOUR_DISTANCE, _COLOUR_RATIO * median(distances)):
                    yield recent[_NEIGHBOURS]


def _colours(picture: np.ndarray) -> np.ndarray:
    """The square root of a histogram of 512 colours in each quarter. Two have a dot product of 1 if they are equal."""
    halves = np.arange(len(picture)) * 2 // len(picture)
    bins = (picture >> 5) @ np.array([1, 8, 64]) + 512 * (2 * halves[:, None] + halves)
    return np.sqrt(np.bincount(bins.ravel(), minlength=4 * 512) / bins.size)


def shot_starts(changes: Iterable[tuple[float, float]], seconds: float, shortest: float, longest: float) -> list[float]:
    """Cut at the strongest changes first, unless that leaves a shot too short. Then divide long shots equally."""
    bounds = [0.0, seconds]
    for change, _ in sorted(changes, key=lambda one: -one[1]):
        at = bisect(bounds, change, 1, len(bounds) - 1)
        if min(change - bounds[at - 1], bounds[at] - change) >= shortest - 1e-9:
            bounds.insert(at, change)
    return [
        start + (end - start) * part / parts
        for start, end in pairwise(bounds)
        for parts in [ceil((end - start) / longest)]
        for part in range(parts)
    ]
