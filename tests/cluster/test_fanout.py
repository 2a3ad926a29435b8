import pytest

from reelcap.cluster.fanout import plan_actors


@pytest.mark.parametrize(
    ("workers", "jobs", "cpus", "gpus", "expected"),
    [(None, 99, 64, 8, 8), (3, 99, 64, 2, 2), (None, 99, 64, 0, 4), (9, 99, 6, 0, 6), (9, 2, 6, 0, 2), (2, 9, 0, 0, 1)],
)
def test_only_actors_that_fit_are_asked_for(workers, jobs, cpus, gpus, expected):
    assert plan_actors(workers, jobs, cpus, gpus) == expected
