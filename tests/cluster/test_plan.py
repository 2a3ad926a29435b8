import pytest

from reelcap import ReelcapError
from reelcap.cluster.plan import REWARD, TRAINER, NodeType, plan_attached, plan_embedded
from reelcap.training.config.recipe import ClusterConfig

HEAD, CPUS, GPUS = {"CPU": 0}, {"CPU": 8}, {"CPU": 8, "GPU": 2}


@pytest.mark.parametrize(
    ("device", "gpus", "expected"),
    [("auto", 0, (2, False)), ("auto", 1, (1, True)), ("auto", 8, (2, True)), ("cpu", 1, (2, False))],
)
def test_two_workers_fit_the_machine(device, gpus, expected):
    plan = plan_embedded(ClusterConfig(workers=2, device=device), gpus)
    assert (plan.min_workers, plan.gpu) == expected and plan.max_workers == plan.min_workers


def test_gpus_that_were_asked_for_must_exist():
    with pytest.raises(ReelcapError, match="2 workers need a GPU each, and there are 1"):
        plan_embedded(ClusterConfig(workers=2, device="gpu"), 1)


@pytest.mark.parametrize(
    ("nodes", "settings", "slots"),
    [
        ([HEAD, CPUS, GPUS], {}, [0, 0, 2]),
        ([HEAD, CPUS, GPUS], {"device": "cpu", "threads": 3}, [0, 2, 2]),
        ([CPUS, CPUS | {TRAINER: 1}], {}, [0, 8]),
        ([CPUS, CPUS | {REWARD: 1}], {}, [8, 0]),
        ([HEAD, CPUS | {REWARD: 1}], {}, [0, 8]),
        ([CPUS, CPUS | {TRAINER: 1, REWARD: 1}], {}, [0, 8]),
    ],
)
def test_workers_keep_to_their_kind_of_node(nodes, settings, slots):
    plan = plan_attached(ClusterConfig(workers=2, **settings), [NodeType(node) for node in nodes])
    assert [plan.slots(node, node) for node in nodes] == slots and plan.capacity == sum(slots)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workers": 5}, "needs 5 workers with 1 GPU and 1 CPU, and the cluster can hold 4: add nodes"),
        ({"device": "cpu", "threads": 9}, "needs 1 worker with 9 CPUs, and the cluster can hold 0"),
    ],
)
def test_a_job_that_can_never_fit_is_refused(settings, message):
    with pytest.raises(ReelcapError, match=message):
        plan_attached(ClusterConfig(**settings), [NodeType(GPUS), NodeType(GPUS)])


def test_nodes_that_an_autoscaler_may_start_count():
    scalable = [NodeType(HEAD), NodeType(GPUS | {TRAINER: 1}, 3), NodeType(CPUS | {REWARD: 1}, 2)]
    plan = plan_attached(ClusterConfig(workers=(2, 16)), [NodeType(HEAD)], scalable)
    assert (plan.capacity, plan.gpu, plan.trainer_nodes, plan.reward_nodes) == (6, True, True, True)


def test_reward_actors_get_gpus_that_the_workers_leave():
    config = ClusterConfig(workers=(1, 8))
    assert plan_embedded(config, 4, reward_gpus=1).max_workers == 3
    assert plan_attached(config, [NodeType(GPUS, 2)], reward_gpus=1).capacity == 3
    assert plan_attached(config, [NodeType(GPUS), NodeType(GPUS | {REWARD: 1})], reward_gpus=2).capacity == 2
    assert plan_attached(config, [NodeType(GPUS | {TRAINER: 1, REWARD: 1})], reward_gpus=1).capacity == 1
    assert not plan_embedded(ClusterConfig(device="cpu"), 1, reward_gpus=1).gpu


@pytest.mark.parametrize("nodes", [[CPUS], [CPUS | {"GPU": 1}], [GPUS, CPUS | {REWARD: 1}]])
def test_reward_actors_that_would_wait_for_ever_for_a_gpu_are_refused(nodes):
    with pytest.raises(ReelcapError, match="need a GPU each, 1 in all, and the workers leave them 0"):
        plan_attached(ClusterConfig(), list(map(NodeType, nodes)), reward_gpus=1)
    with pytest.raises(ReelcapError, match="need a GPU each"):
        plan_embedded(ClusterConfig(), 1, reward_gpus=1)
