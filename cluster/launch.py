"""Running the training loop in Ray Train workers."""

import logging
import pickle
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any

import ray
import torch
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from reelcap.cluster.mailbox import Mailbox
from reelcap.cluster.plan import Plan, embedded_cpus, plan_resources
from reelcap.cluster.rendezvous import OneMachineConfig
from reelcap.cluster.rewards import RewardPool
from reelcap.cluster.session import is_embedded, ray_session
from reelcap.datasets.reader import ShardFolder
from reelcap.errors import ReelcapError
from reelcap.privacy import NO_TELEMETRY
from reelcap.training.events import Event
from reelcap.training.loop import Trainer
from reelcap.training.run import Run

POLL_SECONDS = 0.5
# Together these take a third off a step on a CPU: keep generated bf16 kernels, and keep freed memory mapped.
WORKER_TUNING = {
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "8192",
    "LRU_CACHE_CAPACITY": "8192",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_TOP_PAD_": str(64 << 20),
}


def launch(run: Run) -> Generator[list[Event], None, None]:
    """Train to the end of the recipe, yielding the events that have arrived, twice a second."""
    embedded = is_embedded()
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    with ray_session(embedded_cpus(run.recipe.cluster)):
        plan = plan_resources(run.recipe.cluster, embedded, int(ray.cluster_resources().get("GPU", 0)))
        mailbox: Any = ray.remote(num_cpus=0)(Mailbox).remote()
        pool = _start_rewards(run) if run.recipe.scst.steps else None
        try:
            fitting = _in_background(_trainer(run, plan, pool, mailbox).fit)
            finished = False
            while not finished:
                finished = bool(wait([fitting], POLL_SECONDS).done)
                letters = [pickle.loads(letter) for letter in ray.get(mailbox.take.remote())]
                yield [letter for letter in letters if not isinstance(letter, ReelcapError)]
                if mistakes := [letter for letter in letters if isinstance(letter, ReelcapError)]:
                    raise mistakes[0]
            fitting.result()
        finally:
            ray.kill(mailbox)
            if pool:
                pool.stop()


def _start_rewards(run: Run) -> RewardPool:
    pool = RewardPool.start(run.rewards(), run.recipe.cluster.reward_actors)
    pool.warm_up(next(ShardFolder(run.data).clips("train")).id)
    return pool


def _trainer(run: Run, plan: Plan, pool: RewardPool | None, mailbox: Any) -> TorchTrainer:
    return TorchTrainer(
        lambda: _work(run, plan.threads, pool, mailbox),
        torch_config=(OneMachineConfig if plan.embedded else TorchConfig)(backend="nccl" if plan.gpu else "gloo"),
        scaling_config=ScalingConfig(
            num_workers=plan.workers,  # type: ignore[arg-type]
            use_gpu=plan.gpu,
            resources_per_worker={"CPU": plan.threads},
        ),
        run_config=RunConfig(  # type: ignore[call-arg]
            storage_path=str(run.out), name="ray", worker_runtime_env={"env_vars": NO_TELEMETRY | WORKER_TUNING}
        ),
    )


def _work(run: Run, threads: int, pool: RewardPool | None, mailbox: Any) -> None:
    torch.set_num_threads(threads)
    if pool:
        pool.turn = ray.train.get_context().get_world_rank()
    try:
        Trainer(run, get_device(), pool, lambda event: mailbox.put.remote(pickle.dumps(event))).train()
    except (ReelcapError, OSError) as error:
        cause = getattr(error, "cause", error)  # Ray wraps an error that comes from a reward actor
        ray.get(mailbox.put.remote(pickle.dumps(ReelcapError(str(cause)))))
        raise
    # An actor serves one caller's calls in order, so every event has arrived once this returns.
    ray.get(mailbox.__ray_ready__.remote())


def _in_background(function: Callable[[], object]) -> Future[object]:
    """In a daemon thread, so that Ctrl-C reaches our own code and does not wait for Ray."""
    future: Future[object] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=call, daemon=True).start()
    return future
