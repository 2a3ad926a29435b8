import pytest

from reelcap import ReelcapError
from reelcap.cluster.plan import plan_resources
from reelcap.training.recipe import ClusterConfig


@pytest.mark.parametrize(
    ("device", "embedded", "gpus", "expected"),
    [
        ("auto", True, 0, (2, False)),
        ("auto", True, 1, (1, True)),
        ("auto", True, 8, (2, True)),
        ("auto", False, 1, (2, True)),
        ("cpu", True, 1, (2, False)),
    ],
)
def test_two_workers_fit_the_machine(device, embedded, gpus, expected):
    plan = plan_resources(ClusterConfig(workers=2, device=device), embedded, gpus)
    assert (plan.workers, plan.gpu) == expected


def test_gpus_that_were_asked_for_must_exist():
    with pytest.raises(ReelcapError, match="2 workers need a GPU each, and there are 1"):
        plan_resources(ClusterConfig(workers=2, device="gpu"), True, 1)
