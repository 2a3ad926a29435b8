"""Grouping and lookup on flat NumPy arrays, which processes can share and which need no Python loop."""

import numpy as np


def concatenate_ranges(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join `range(starts[i], starts[i] + sizes[i])` for every i. Returns the i of each value, and the values."""
    stops = sizes.cumsum()
    owners = np.bincount(stops)[:-1].cumsum()  # `repeat` is slower, since most ranges are short or empty
    values = (starts + sizes - stops).take(owners)
    values += np.arange(len(owners))
    return owners, values


def sizes_from_stops(stops: np.ndarray) -> np.ndarray:
    """The sizes of ranges that follow one another from 0. `np.diff` takes five times as long on a small array."""
    sizes = stops.copy()
    sizes[1:] -= stops[:-1]
    return sizes


def find_runs(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each run of equal rows starts, and its length."""
    is_boundary = np.zeros(len(columns[0]) + 1, bool)
    is_boundary[0] = is_boundary[-1] = True
    for column in columns:
        is_boundary[1:-1] |= column[1:] != column[:-1]
    boundaries = is_boundary.nonzero()[0]
    return boundaries[:-1], boundaries[1:] - boundaries[:-1]


def sort_hashes(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort 64-bit hashes stably. Returns them, and where each one was."""
    # A plain sort, with each position in place of the low bits, is several times as fast as a stable argsort.
    low_bits = np.uint64(2 ** len(hashes).bit_length() - 1)
    packed = hashes & ~low_bits
    packed |= np.arange(len(hashes), dtype=np.uint64)
    packed.sort()
    packed &= low_bits
    positions = packed.view(np.int64)
    ordered = hashes.take(positions)
    if (ordered[1:] < ordered[:-1]).any():  # some hashes differ in their low bits alone
        correction = ordered.argsort(kind="stable")
        return ordered[correction], positions[correction]
    return ordered, positions


class HashIndex:
    """Finds 64-bit hashes in a sorted array of them, which may hold one several times."""

    def __init__(self, hashes: np.ndarray, bucket_starts: np.ndarray | None = None) -> None:
        """A hash's top bits are its bucket, and there are more buckets than hashes. `bucket_starts` are stored ones."""
        bits = max(1, len(hashes).bit_length()) if bucket_starts is None else len(bucket_starts).bit_length() - 1
        self._hashes, self._shift = hashes, 64 - bits
        if bucket_starts is None:
            bucket_starts = np.zeros(2**bits + 1, np.int32)
            np.bincount(self._buckets(hashes), minlength=2**bits).cumsum(out=bucket_starts[1:])
        self._bucket_starts = bucket_starts

    def find(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the position in `wanted` and the position in the index of every pair of equal hashes."""
        buckets = self._buckets(wanted)
        starts = self._bucket_starts.take(buckets)
        asked, held = concatenate_ranges(starts, self._bucket_starts[1:].take(buckets) - starts)
        equal = (wanted.take(asked) == self._hashes.take(held)).nonzero()[0]
        return asked.take(equal), held.take(equal)

    def arrays(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The hashes, where each bucket starts, and the shift that gives a hash's bucket."""
        return self._hashes, self._bucket_starts, self._shift

    def _buckets(self, hashes: np.ndarray) -> np.ndarray:
        return (hashes >> self._shift).view(np.int64)
