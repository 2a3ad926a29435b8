import os
import time

import numpy as np
import pytest

from reelcap.cluster.rewards import RewardPool
from reelcap.cluster.session import ray_session
from reelcap.eval.rewards import CiderReward

REFERENCES = {f"clip{n}": [f"a thing {n} moves", f"thing {n} is moving fast"] for n in range(20)}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with ray_session(1):
        yield


def test_the_pool_gives_the_rewards_of_one_process_in_order():
    reward, rng = CiderReward(REFERENCES), np.random.default_rng(0)
    ids = [f"clip{n}" for n in rng.integers(20, size=150)]
    sentences = [f"a thing {n} moves" for n in rng.integers(20, size=150)]
    ended = [bool(flag) for flag in rng.integers(2, size=150)]
    pool = RewardPool.start(reward, 3)
    expected = reward(ids, sentences, ended)
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(pool.submit(ids, sentences, ended)(), expected)
    pool.stop()


def test_asking_does_not_wait_and_other_processes_answer(tmp_path):
    gate = tmp_path / "gate"

    def gated(ids, sentences, ended):
        while not gate.exists():
            time.sleep(0.01)
        return np.full(len(ids), os.getpid())

    pool = RewardPool.start(gated, 2)
    answer = pool.submit(["clip0"] * 64, [""] * 64, [True] * 64)  # a call that waited would never get to the next line
    gate.touch()
    answered_by = set(answer())
    assert len(answered_by) == 2 and os.getpid() not in answered_by
    pool.stop()
