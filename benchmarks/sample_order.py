"""What the order of samples costs one rank, as the data, the ranks and the step to resume at grow."""

import statistics
import time
import tracemalloc

import numpy as np

from reelcap.datasets.shards.sampler import SampleOrder

BATCH, CLIPS_IN_SHARD = 4096, 128


def uneven_shards(clips: int) -> list[int]:
    """As if up to a tenth of each shard's clips had been skipped."""
    counts = np.random.default_rng(0).integers(CLIPS_IN_SHARD * 9 // 10, CLIPS_IN_SHARD + 1, clips // 100)
    ends = np.unique(np.minimum(np.cumsum(counts), clips))
    return np.diff(ends, prepend=0).tolist()


def order_of(counts: list[int], world: int) -> SampleOrder:
    return SampleOrder(counts, BATCH, [0], BATCH // world + 1)


def first_batch_ms(counts: list[int], world: int, step: int) -> float:
    """The median over eight ranks."""
    times = []
    for rank in range(0, world, world // 8):
        started = time.perf_counter()
        order_of(counts, world).batch(step, rank, world)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def peak_megabytes(counts: list[int], world: int, steps: int) -> float:
    tracemalloc.start()
    order = order_of(counts, world)
    for step in range(steps):
        order.batch(step, world - 1, world)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def check_an_epoch(counts: list[int], world: int) -> None:
    starts, seen = np.cumsum([0, *counts]).tolist(), np.zeros(sum(counts), np.uint8)
    for rank in range(world):
        order = order_of(counts, world)
        places = (place for step in range(-(-len(seen) // BATCH)) for place in order.batch(step, rank, world))
        np.add.at(seen, [starts[shard] + sample for epoch, shard, sample in places if epoch == 0], 1)
    assert (seen == 1).all(), "some clips were skipped or repeated"


def main() -> None:
    print("| Clips | Ranks | First batch, ms | At step 10⁹, ms | Peak over an epoch, MB | Over three, MB |")
    print("|---|---|---|---|---|---|")
    for clips, world in ((100_000, 256), (1_000_000, 256), (10_000_000, 256), (10_000_000, 64), (10_000_000, 1024)):
        counts, epoch = uneven_shards(clips), clips // BATCH
        figures = [first_batch_ms(counts, world, step) for step in (0, 10**9)]
        figures += [peak_megabytes(counts, world, steps) for steps in (epoch, 3 * epoch)]
        print(f"| {clips:,} | {world} | {' | '.join(f'{figure:.1f}' for figure in figures)} |", flush=True)
    check_an_epoch(uneven_shards(10_000_000), 256)
    print("Together, 256 ranks see each of 10,000,000 clips once in an epoch.")


if __name__ == "__main__":
    main()
