import tracemalloc

from hypothesis import given, settings
from hypothesis import strategies as st

from reelcap.datasets.shards.sampler import SampleOrder


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 12), st.integers(1, 5))
def test_each_sample_comes_once_an_epoch_for_any_number_of_workers(counts, batch_size, world):
    order, total = SampleOrder(counts, batch_size, [0]), sum(counts)
    batches = [order.batch(step) for step in range(3 * total // batch_size + 1)]
    places = [place for batch in batches for place in batch]
    for epoch in range(3):
        everything = [(epoch, shard, sample) for shard, count in enumerate(counts) for sample in range(count)]
        assert sorted(places[epoch * total : (epoch + 1) * total]) == everything
    # New objects, going backwards: a batch does not depend on what was asked before.
    for step in reversed(range(len(batches))):
        parts = [SampleOrder(counts, batch_size, [0]).batch(step, rank, world) for rank in range(world)]
        assert [place for part in parts for place in part] == batches[step]


def test_seeds_and_epochs_shuffle_differently():
    def samples(seed, step):
        return {place[1:] for place in SampleOrder([50, 50], 10, [seed]).batch(step)}

    assert samples(0, 0) != samples(1, 0)
    assert samples(0, 0) != samples(0, 10)


def test_a_batch_mixes_shards_while_a_worker_reads_few():
    order = SampleOrder([100] * 64, 16, [0])
    assert len({place.shard for place in order.batch(0)}) == 16
    assert len({place.shard for step in range(400) for place in order.batch(step, rank=3, world=8)}) == 8


def test_a_rank_of_256_needs_little_memory_for_ten_million_clips_at_any_step():
    counts, peaks = [128] * 78_125, []
    for steps in (range(1), range(10**9, 10**9 + 1), range(2400, 2900)):  # the last cross into the second epoch
        tracemalloc.start()
        order = SampleOrder(counts, 4096, [0], 17)
        assert all(len(order.batch(step, 255, 256)) == 16 for step in steps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert max(peaks) < 6e6  # a shuffled list of the clips would take 80 MB
