import os
import shutil
import time
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import pytest
import ray

from processes import descendants
from reelcap import ReelcapError
from reelcap.cluster.rewards import RewardPool
from reelcap.cluster.session import ray_session
from reelcap.eval.frequencies import map_table
from reelcap.eval.rewards import OVERALL_METRICS, Rewards
from reelcap.eval.rewards.statistics import RewardStatistics

REFERENCES = {f"clip{n}": [f"a thing {n} moves", f"thing {n} is moving fast"] for n in range(20)}
STATISTICS = RewardStatistics.in_memory(REFERENCES.values(), "en")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with ray_session(1):
        yield


def test_the_pool_gives_the_rewards_of_one_process_in_order():
    reward, rng = Rewards(STATISTICS, ["cider"]), np.random.default_rng(0)
    ids = [f"clip{n}" for n in np.sort(rng.integers(20, size=150))[::-1]]
    sentences = [f"a thing {n} moves" for n in rng.integers(20, size=150)]
    ended = [bool(flag) for flag in rng.integers(2, size=150)]
    references, pool = [REFERENCES[clip] for clip in ids], RewardPool.start(reward, 3)
    expected = reward(ids, sentences, ended, references)
    assert len(set(expected[:, 0])) > 1
    np.testing.assert_array_equal(pool.submit(ids, sentences, ended, references)(), expected)
    pool.close()


@pytest.mark.parametrize("numbers", [range(20), [*range(9), 2, *range(9, 19)]], ids=["once", "twice"])
def test_no_clips_samples_are_divided_between_actors(numbers):
    reward, rng = Rewards(STATISTICS, ["smoothed_cider"]), np.random.default_rng(0)
    ids = [f"clip{n}" for n in numbers for _ in range(7)]
    sentences = [f"a thing {n} moves" + " fast" * (n % 3) for n in rng.integers(20, size=140)]
    samples, pool = (ids, sentences, [True] * 140, [REFERENCES[clip] for clip in ids]), RewardPool.start(reward, 3)
    np.testing.assert_array_equal(pool.submit(*samples)(), reward(*samples))
    assert pool.next_actor == 3
    pool.close()


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_meteor_runs_in_an_actor_and_survives_its_jvm():
    pool = RewardPool.start(Rewards(STATISTICS, OVERALL_METRICS), 1, timeout=600)  # no fallback answers
    before = pool.submit(["clip3"], ["a thing 3 is moving"], [True], [REFERENCES["clip3"]])()
    actor = ray.get(pool.actors[0].__ray_call__.remote(lambda _: os.getpid()))
    (jvm,) = (process for process, name in descendants(actor, psutil.Process.name).items() if name == "java")
    jvm.kill()
    # The same question of another clip, so that no cache answers it.
    after = pool.submit(["clip4"], ["a thing 4 is moving"], [True], [REFERENCES["clip4"]])()
    assert before.shape == (1, 4) and before[0, OVERALL_METRICS.index("meteor")] > 0.1
    np.testing.assert_allclose(after, before)
    pool.close()


def test_asking_does_not_wait_and_other_processes_answer(tmp_path):
    gate = tmp_path / "gate"

    def gated(ids, *_):
        while not gate.exists():
            time.sleep(0.01)
        return np.full(len(ids), os.getpid())

    pool = RewardPool.start(gated, 2)
    # A call that waited would never get to the next line.
    answer = pool.submit(["clip0"] * 32 + ["clip1"] * 32, [""] * 64, [True] * 64, [[]] * 64)
    gate.touch()
    answered_by = set(answer())
    assert len(answered_by) == 2 and os.getpid() not in answered_by
    pool.close()


def test_an_actor_that_cannot_see_its_table_says_so_before_any_step(tmp_path):
    blind = replace(STATISTICS, load_idf=partial(map_table, tmp_path / "gone.bin", ""))
    pool = RewardPool.start(Rewards(blind, ["cider"]), 1)
    ray.wait(calls := pool.warm_up())
    with pytest.raises(ReelcapError, match=r"a reward actor cannot work: .*gone\.bin is not there"):
        pool.check(calls)
    pool.close()
