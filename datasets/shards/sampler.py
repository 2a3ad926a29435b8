"""The order of training samples: a function of the seed and the step, whatever the number of workers.

Each epoch concatenates the shuffled shards, each shuffled within, and cuts the result into `batch_size` equal chunks.
A batch interleaves them: it takes the next sample of every chunk. So a batch mixes shards, a worker reads from few
shards at a time, and any step can be reached without replaying the ones before it.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

_SHARD_STREAM, _SAMPLE_STREAM = 1, 2  # parts of the seed, which keep the two shuffles independent


class SamplePosition(NamedTuple):
    epoch: int
    shard: int
    sample: int


def share(count: int, rank: int, world: int) -> range:
    """Return the part of range(count) that one of `world` workers takes."""
    return range(count * rank // world, count * (rank + 1) // world)


class SampleOrder:
    def __init__(
        self, shard_counts: Sequence[int], batch_size: int, seed: Sequence[int], local_batch_size: int = 0
    ) -> None:
        """`local_batch_size`, the most that this worker takes of a batch, bounds its memory."""
        self.counts = np.asarray(shard_counts)
        self.total = int(self.counts.sum())
        self.batch_size = batch_size
        self.seed = tuple(seed)
        self._shard_order = lru_cache(maxsize=2)(self._shuffle_shards)
        self._sample_order = lru_cache(maxsize=2 * (local_batch_size or batch_size))(self._shuffle_samples)

    def batch(self, step: int, rank: int = 0, world: int = 1) -> list[SamplePosition]:
        """Return one worker's part of the batch after `step` finished steps."""
        return [self._locate(step * self.batch_size + slot) for slot in share(self.batch_size, rank, world)]

    def _locate(self, position: int) -> SamplePosition:
        epoch, within = divmod(position, self.total)
        depth, chunk = divmod(within, self.batch_size)
        length, longer_chunks = divmod(self.total, self.batch_size)
        offset = chunk * length + min(chunk, longer_chunks) + depth
        shards, starts = self._shard_order(epoch)
        at = int(np.searchsorted(starts, offset, side="right")) - 1
        shard = int(shards[at])
        return SamplePosition(epoch, shard, int(self._sample_order(epoch, shard)[offset - starts[at]]))

    def _shuffle_shards(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        shards = np.random.default_rng([*self.seed, _SHARD_STREAM, epoch]).permutation(len(self.counts))
        counts = self.counts[shards]
        return shards, np.cumsum(counts) - counts

    def _shuffle_samples(self, epoch: int, shard: int) -> np.ndarray:
        return np.random.default_rng([*self.seed, _SAMPLE_STREAM, epoch, shard]).permutation(int(self.counts[shard]))
