from hypothesis import given, settings
from hypothesis import strategies as st

from reelcap.datasets.order import SampleOrder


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
