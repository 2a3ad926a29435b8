"""Finding re-encoded and resized copies among pictures and videos.

A perceptual hash proposes candidates. It is blind to small things, such as who walks past a fixed camera, so
thumbnails decide. Each file is compared with a bounded number of others.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from PIL import Image

from reelcap.datasets.spill import Selection, SpillDict, SpillList

FRAMES, FRAMES_OF_STILL_VIDEO, FRAME_SIDE = 4, 32, 64
LUMA_SIDE, CHROMA_SIDE = 32, 8
CELLS = LUMA_SIDE**2 + 2 * CHROMA_SIDE**2  # of a thumbnail
# Candidates agree in these bytes of their hashes, for some band. A plain or symmetric picture has an unstable hash,
# so the empty bands make all files candidates.
BANDS = (*(slice(at, at + 2) for at in range(0, 8, 2)), *(slice(at, None, 4) for at in range(4)), *[slice(0)] * 3)
LEAF = 8  # so many candidates are compared pair by pair

# In levels of 0 to 255. Encoding spreads small errors over a picture, where another subject makes a large one.
MEAN_ERROR_PER_CONTRAST, PEAK_ERROR, PEAK_PER_MEAN_ERROR, MOST_PEAK_ERROR = 0.08, 4, 7, 24
FAINT_MEAN_ERROR_PER_CONTRAST, FAINT_MEAN_ERROR = 0.3, 2.5  # rounding alone is much for a faint picture
ERROR_PER_EDGE = 0.2  # resizing errs beside edges, in proportion to their height
# Another frame rate moves whatever is moving a little.
ERROR_PER_MOTION, MOVING, BUSY_ERROR_PER_MOTION = 0.5, 16, 0.1


@dataclass(frozen=True)
class Signature:
    phash: bytes
    thumbnails: bytes  # uint8 [frames, CELLS]

    def cells(self) -> np.ndarray:
        return np.frombuffer(self.thumbnails, np.uint8).reshape(-1, CELLS)


def compute_signature(load: Callable[[int], np.ndarray]) -> Signature:
    """Summarise a file. `load` returns so many evenly spaced RGB frames of it, or the one of a still image."""
    import imagehash

    frames = load(FRAMES)
    thumbnails = np.stack([_thumbnail(frame) for frame in frames])
    if len(frames) > 1 and np.ptp(thumbnails, axis=0).max() < MOVING:
        # Something may happen between the frames, so look more often and keep each cell's extremes.
        more = np.stack([_thumbnail(frame) for frame in load(FRAMES_OF_STILL_VIDEO)])
        if np.ptp(more, axis=0).max() >= 2 * MOVING:
            thumbnails = np.resize([more.min(0), more.max(0)], thumbnails.shape)
    phash = imagehash.phash(Image.fromarray(frames.mean(0).astype(np.uint8)))
    return Signature(np.packbits(phash.hash).tobytes(), thumbnails.tobytes())


def find_copies(signatures: Mapping[str, Signature]) -> Mapping[str, str]:
    """Map each key to the least key among its copies, itself included."""
    from scipy.cluster.hierarchy import DisjointSet

    keys, phashes, sizes, thumbnails = sorted(signatures), [], array("q"), SpillList[bytes]()
    for signature in map(signatures.__getitem__, keys):
        phashes.append(signature.phash)
        sizes.append(len(signature.thumbnails))
        thumbnails.append(signature.thumbnails)
    copies, rng = DisjointSet(), np.random.default_rng(0)  # it gets only those that have a copy
    for band in BANDS:
        buckets: dict[tuple[int, bytes], array[int]] = defaultdict(lambda: array("q"))
        for at, (size, phash) in enumerate(zip(sizes, phashes, strict=True)):
            buckets[size, phash[band]].append(at)
        for bucket in (bucket for bucket in buckets.values() if len(bucket) > 1):
            for first, second in _near_pairs(Selection(thumbnails, bucket), rng):
                a, b = bucket[first], bucket[second]
                is_known = a in copies and b in copies and copies.connected(a, b)
                if not is_known and are_copies(*(Signature(phashes[at], thumbnails[at]) for at in (a, b))):
                    copies.add(a)
                    copies.add(b)
                    copies.merge(a, b)
    least = {at: keys[first] for subset in copies.subsets() for first in [min(subset)] for at in subset}
    return SpillDict((key, least.get(at, key)) for at, key in enumerate(keys))


def are_copies(first: Signature, second: Signature) -> bool:
    """Whether two signatures differ only as encoding and resizing make them differ."""
    if len(first.thumbnails) != len(second.thumbnails):
        return False
    a, b = first.cells(), second.cells()
    errors = (np.maximum(a, b) - np.minimum(a, b)).astype(np.float32)
    motion, mean = np.minimum(np.ptp(a, axis=0), np.ptp(b, axis=0)), errors.mean()
    if np.median(motion) >= MOVING and mean <= BUSY_ERROR_PER_MOTION * motion.mean():
        return True
    if (errors - ERROR_PER_MOTION * motion).max() > min(MOST_PEAK_ERROR, PEAK_ERROR + PEAK_PER_MEAN_ERROR * mean):
        return False
    if len(a) == 1 and _have_other_details(a[0], b[0]):
        return False
    contrast = min(_contrast(a), _contrast(b))
    faint = min(FAINT_MEAN_ERROR, FAINT_MEAN_ERROR_PER_CONTRAST * contrast)
    return bool(mean <= max(faint, MEAN_ERROR_PER_CONTRAST * contrast))


def _have_other_details(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two stills, once equally bright, differ in a spot or where one is plain, as two charts' lines do."""
    from scipy.ndimage import morphological_gradient

    a, b = (cells[: LUMA_SIDE**2].reshape(LUMA_SIDE, LUMA_SIDE).astype(np.float32) for cells in (first, second))
    a, b = sorted((a - a.mean(), b - b.mean()), key=np.std)
    errors = np.abs(a - b * (a.std() + 1) / (b.std() + 1))
    edges = np.minimum(morphological_gradient(a, 3), morphological_gradient(b, 3))
    return bool(
        errors.max() > PEAK_ERROR + PEAK_PER_MEAN_ERROR * errors.mean()
        or (errors - ERROR_PER_EDGE * edges).max() > PEAK_ERROR + PEAK_PER_MEAN_ERROR * np.median(errors)
    )


def _thumbnail(frame: np.ndarray) -> np.ndarray:
    planes = zip(Image.fromarray(frame).convert("YCbCr").split(), (LUMA_SIDE, CHROMA_SIDE, CHROMA_SIDE), strict=True)
    resized = (plane.resize((side, side), Image.Resampling.BILINEAR) for plane, side in planes)
    return np.frombuffer(b"".join(plane.tobytes() for plane in resized), np.uint8)


def _contrast(cells: np.ndarray) -> float:
    return max(plane.std(1).mean() for plane in np.split(cells, [LUMA_SIDE**2, CELLS - CHROMA_SIDE**2], axis=1))


def _near_pairs(thumbnails: Sequence[bytes], rng: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Yield the pairs in each leaf of a random k-d tree that cuts through gaps, where it seldom parts two copies."""
    groups = [np.arange(len(thumbnails))]
    while groups:
        group = groups.pop()
        if len(group) <= LEAF:
            yield from combinations(group.tolist(), 2)
            continue
        sample = np.stack([np.frombuffer(thumbnails[at], np.uint8) for at in rng.permutation(group)[: 4 * LEAF]])
        cell = int((sample.var(0, np.float32) * rng.random(sample.shape[1])).argmax())
        values = np.array([thumbnails[at][cell] for at in group.tolist()])
        levels, counts = np.unique(values, return_counts=True)
        if len(levels) == 1:  # all but equal
            groups += np.array_split(group, 2)
            yield int(group[0]), int(group[-1])
            continue
        below = counts.cumsum()[:-1]
        cut = levels[(np.diff(levels) ** 2 * np.minimum(below, len(group) - below)).argmax()]
        groups += [group[values <= cut], group[values > cut]]
