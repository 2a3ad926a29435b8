"""What each worker is given, and whether the cluster can ever hold enough of them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from reelcap.base.errors import ReelcapError
from reelcap.base.memory import KEEP_FREED_MEMORY
from reelcap.training.config.recipe import ClusterConfig

# A node that declares one of these as a custom resource is of that type. Each actor takes a token amount.
TRAINER, REWARD, TOKEN_AMOUNT = "reelcap_trainer", "reelcap_reward", 0.001
# Together these take a third off a step on a CPU: keep generated bf16 kernels, and keep freed memory mapped.
WORKER_TUNING = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "8192", "LRU_CACHE_CAPACITY": "8192", **KEEP_FREED_MEMORY}
Resources = Mapping[str, float]


class NodeType(NamedTuple):
    resources: Resources
    max_count: int = 1


@dataclass(frozen=True)
class Plan:
    """How many workers a job runs, and what each of them needs."""

    min_workers: int
    max_workers: int
    capacity: int  # the workers that the cluster can hold as it is, or as far as it scales
    gpu: bool
    threads: int  # of each worker
    embedded: bool  # whether reelcap starts the cluster itself, on this machine
    trainer_nodes: bool = False  # whether workers need nodes of their own type
    reward_nodes: bool = False  # the same for reward actors; workers then keep off those
    shares_reward_nodes: bool = False  # ... unless no other node can hold one

    @property
    def worker_resources(self) -> dict[str, float]:
        """The Ray resources that one worker holds."""
        resources: dict[str, float] = {"CPU": self.threads}
        if self.gpu:
            resources["GPU"] = 1
        if self.trainer_nodes:
            resources[TRAINER] = TOKEN_AMOUNT
        return resources

    def slots(self, node: Resources, free: Resources) -> int:
        """Return how many more workers fit on a node, given all its resources and those that are free."""
        if REWARD in node and TRAINER not in node and not self.shares_reward_nodes:
            return 0
        return min(int(free.get(name, 0) / amount + 1e-6) for name, amount in self.worker_resources.items())

    def describe(self) -> str:
        """Return the plan in words, such as "2 to 4 workers with 1 GPU and 1 CPU"."""
        workers = f"{self.max_workers} workers" if self.max_workers > 1 else "1 worker"
        if self.min_workers < self.max_workers:
            workers = f"{self.min_workers} to {workers}"
        cpus = f"{self.threads} CPUs" if self.threads > 1 else "1 CPU"
        text = f"{workers} with 1 GPU and {cpus}" if self.gpu else f"{workers} with {cpus}"
        return f"{text} on {TRAINER} nodes" if self.trainer_nodes else text


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def embedded_cpus(config: ClusterConfig) -> int:
    """Return the CPUs that an embedded cluster declares. To Ray they are only a count, so they may exceed the cores."""
    most = config.worker_range[1]
    return most * (config.threads or max(1, local_cores() // most))


def plan_embedded(config: ClusterConfig, gpus: int, reward_gpus: int = 0) -> Plan:
    """Plan a job on this machine. Raises if the recipe asks for GPUs and there are too few."""
    fewest, most = config.worker_range
    _check_reward_gpus(reward_gpus, gpus - (config.device != "cpu"))
    gpus -= reward_gpus
    gpu = config.device == "gpu" or (config.device == "auto" and gpus > 0)
    if config.device == "gpu" and gpus < fewest:
        raise ReelcapError(
            f"{fewest} workers need a GPU each, and there are {gpus}: lower cluster.workers or set cluster.device=cpu"
        )
    if gpu:
        fewest, most = min(fewest, gpus), min(most, gpus)
    threads = config.threads or embedded_cpus(config) // most
    return Plan(fewest, most, capacity=most, gpu=gpu, threads=threads, embedded=True)


def plan_attached(
    config: ClusterConfig, present: Sequence[NodeType], scalable: Sequence[NodeType] = (), reward_gpus: int = 0
) -> Plan:
    """Plan a job on the user's cluster. `scalable` is what its autoscaler may start.

    Raises if the workers can never be placed, for which Ray would wait for ever.
    """
    declared = {name for node in (*present, *scalable) for name, amount in node.resources.items() if amount}
    gpu = config.device == "gpu" or (config.device == "auto" and "GPU" in declared)
    plan = Plan(*config.worker_range, capacity=0, gpu=gpu, threads=config.threads or 1, embedded=False)
    plan = replace(plan, trainer_nodes=TRAINER in declared, reward_nodes=REWARD in declared)

    def capacity(plan: Plan) -> int:
        return max(sum(plan.slots(each, each) * count for each, count in types) for types in (present, scalable))

    if not capacity(plan):
        plan = replace(plan, shares_reward_nodes=True)

    def gpus_on(chosen: Callable[[Resources], object]) -> int:
        return max(sum(int(one.get("GPU", 0)) * n for one, n in types if chosen(one)) for types in (present, scalable))

    def takes_actors(node: Resources) -> bool:
        return REWARD in node or not plan.reward_nodes

    # Actors take the GPUs that no worker can use, and then any of the workers' but one.
    apart = gpus_on(lambda node: takes_actors(node) and not (gpu and plan.slots(node, node)))
    _check_reward_gpus(reward_gpus, max(apart, min(gpus_on(takes_actors), apart + capacity(plan) - 1)))
    held = capacity(plan) - max(0, reward_gpus - apart)
    if held < plan.min_workers:
        remedy = "add nodes, lower cluster.workers" + (" or set cluster.device=cpu" if gpu else " or cluster.threads")
        raise ReelcapError(f"the job needs {plan.describe()}, and the cluster can hold {held}: {remedy}")
    return replace(plan, capacity=held)


def _check_reward_gpus(wanted: int, spare: int) -> None:
    if wanted > max(0, spare):
        raise ReelcapError(
            f"the reward actors need a GPU each, {wanted} in all, and the workers leave them {max(0, spare)}: "
            "lower cluster.reward_actors or set cluster.reward_device=cpu"
        )
