"""Slots and their workers, on a cluster that declares GPUs which PyTorch cannot use."""

import ctypes
import os
import pickle
import signal
import sys
import time

import pytest
import ray

from reelcap.cluster import session
from reelcap.cluster.devices import own_device
from reelcap.cluster.fanout import fan_out
from reelcap.cluster.liveness import ping
from reelcap.cluster.monitor import WorkerMonitor
from reelcap.cluster.nodes import Nodes, living_nodes
from reelcap.cluster.plan import Plan
from reelcap.cluster.ray_internals import actor_process
from reelcap.cluster.rewards import RewardPool
from reelcap.cluster.slots import Slots
from reelcap.cluster.worker import join

PLAN = Plan(2, 2, capacity=2, gpu=True, threads=1, embedded=True)


@pytest.fixture(scope="module")
def slots():
    """Ray takes its GPUs' names from CUDA_VISIBLE_DEVICES, and no machine has these."""
    start = ray.init
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "97,95")
        patch.setattr(ray, "init", lambda *given, **options: start(*given, **options | {"num_gpus": 2}))
        with session.ray_session(3, ["ray.train", "reelcap.cluster.worker"]):
            slots = Slots(PLAN)
            slots.move_to([*living_nodes()] * 2)
            yield slots
            slots.move_to([])


@pytest.fixture(scope="module")
def workers(slots):
    return [slot.take_worker() for slot in slots]


def call(worker, function, *arguments):
    return ray.get(worker.execute.remote(function, *arguments))


def test_each_slot_has_its_own_gpu_which_its_spare_shares(slots, workers):
    devices = [str(call(worker, own_device)) for worker in workers]
    assert sorted(devices) == ["cuda:0", "cuda:1"]
    monitor = ray.remote(num_cpus=0)(WorkerMonitor).remote()
    slots[1].prepare_spare(ray.put(["no such module", "colorsys"]), monitor)
    ray.kill(monitor)
    spare = slots[1].take_worker()
    assert str(call(spare, own_device)) == devices[1] and call(spare, lambda: "colorsys" in sys.modules)
    assert call(spare, os.getenv, "CUDA_VISIBLE_DEVICES") == "97,95"


def test_a_job_counts_its_slots_and_another_job_does_not(slots):
    nodes = Nodes(PLAN, [])
    nodes.refresh()
    assert (nodes.choose(slots.nodes), nodes.choose([])) == (slots.nodes, [])


def test_jobs_that_need_no_gpu_run_though_all_are_taken(workers):
    results = {}
    fan_out(lambda: lambda job: ray.get_gpu_ids(), {"job": 0}, 1, results.__setitem__, use_gpus=False)
    assert results == {"job": []}


def test_a_gpu_that_pytorch_cannot_use_is_named_with_the_remedy(slots, workers):
    monitor = ray.remote(num_cpus=0)(WorkerMonitor).remote()
    call(workers[0], join, monitor, 0, {}, None)
    (failure,) = map(pickle.loads, ray.get(monitor.poll.remote(False)).messages)
    assert failure.unfit_node == slots[0].node and failure.cause.endswith("or set cluster.device=cpu")


def test_a_worker_that_holds_the_gil_answers_pings_and_a_frozen_one_does_not(workers, tmp_path):
    def hold_the_gil(pipe):
        ctypes.PyDLL(None).read(os.open(pipe, os.O_RDONLY), ctypes.create_string_buffer(1), 1)

    os.mkfifo(pipe := tmp_path / "pipe")
    holding = workers[0].execute.remote(hold_the_gil, pipe)
    with pipe.open("w"):
        time.sleep(0.3)
        _, pid, endpoint = actor_process(workers[0])
        assert any(ping(endpoint) for _ in range(30))
        os.kill(pid, signal.SIGSTOP)
        time.sleep(0.3)
        assert not ping(endpoint)
        os.kill(pid, signal.SIGCONT)
    ray.get(holding)


def test_each_reward_actor_gets_a_gpu_of_its_own(slots):
    slots.move_to([])
    pool = RewardPool.start(lambda ids, *_: [int(os.environ["CUDA_VISIBLE_DEVICES"])], 2, timeout=600, gpu=True)
    assert sorted(pool.submit(["a"] * 32 + ["b"] * 32, [""] * 64, [True] * 64, [[]] * 64)()) == [95, 97]
    pool.close()
