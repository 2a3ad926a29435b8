"""What each worker is given, and whether the cluster can ever hold enough of them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from reelcap.base.errors import ReelcapError
from reelcap.training.config.recipe import ClusterConfig

# A node that declares one of these as a custom resource is of that kind. Each user takes a token amount.
TRAINER, REWARD, TOKEN_AMOUNT = "reelcap_trainer", "reelcap_reward", 0.001
# Together these take a third off a step on a CPU: keep generated bf16 kernels, and keep freed memory mapped.
WORKER_TUNING = {
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "8192",
    "LRU_CACHE_CAPACITY": "8192",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_TOP_PAD_": str(64 << 20),
}
Resources = Mapping[str, float]


class NodeKind(NamedTuple):
    resources: Resources
    most: int = 1


@dataclass(frozen=True)
class Plan:
    fewest: int
    most: int
    capacity: int  # the workers that the cluster can hold as it is, or as far as it scales
    gpu: bool
    threads: int
    embedded: bool
    trainer_nodes: bool = False  # whether workers need nodes of their own kind
    reward_nodes: bool = False  # the same for reward actors; workers then keep off those
    shares_reward_nodes: bool = False  # ... unless no other node can hold one

    @property
    def demand(self) -> dict[str, float]:
        """Of one worker."""
        wanted = {"CPU": self.threads, "GPU": int(self.gpu), TRAINER: TOKEN_AMOUNT * self.trainer_nodes}
        return {name: amount for name, amount in wanted.items() if amount}

    def room(self, node: Resources, free: Resources) -> int:
        """How many more workers fit on a node."""
        if REWARD in node and TRAINER not in node and not self.shares_reward_nodes:
            return 0
        return min(int(free.get(name, 0) / amount + 1e-6) for name, amount in self.demand.items())

    def describe(self) -> str:
        count = str(self.most) if self.fewest == self.most else f"{self.fewest} to {self.most}"
        each = "1 GPU and " * self.gpu + f"{self.threads} CPU{'s' * (self.threads > 1)}"
        return f"{count} worker{'s' * (self.most > 1)} with {each}{f' on {TRAINER} nodes' * self.trainer_nodes}"


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def embedded_cpus(config: ClusterConfig) -> int:
    """Ray's CPUs are only a count, so an embedded cluster declares as many as the recipe asks for."""
    most = config.worker_range[1]
    return most * (config.threads or max(1, local_cores() // most))


def plan_embedded(config: ClusterConfig, gpus: int) -> Plan:
    fewest, most = config.worker_range
    gpu = config.device == "gpu" or (config.device == "auto" and gpus > 0)
    if gpu and config.device == "gpu" and gpus < fewest:
        raise ReelcapError(
            f"{fewest} workers need a GPU each, and there are {gpus}: lower cluster.workers or set cluster.device=cpu"
        )
    if gpu:
        fewest, most = min(fewest, gpus), min(most, gpus)
    return Plan(fewest, most, most, gpu, config.threads or embedded_cpus(config) // most, embedded=True)


def plan_attached(config: ClusterConfig, present: Sequence[NodeKind], scalable: Sequence[NodeKind] = ()) -> Plan:
    """Ray would wait for ever for workers that cannot be placed. `scalable` is what an autoscaler may start."""
    declared = {name for kind in (*present, *scalable) for name, amount in kind.resources.items() if amount}
    gpu = config.device == "gpu" or (config.device == "auto" and "GPU" in declared)
    plan = Plan(*config.worker_range, 0, gpu, config.threads or 1, False, TRAINER in declared, REWARD in declared)

    def capacity(plan: Plan) -> int:
        return max(sum(plan.room(each, each) * most for each, most in kinds) for kinds in (present, scalable))

    if not capacity(plan):
        plan = replace(plan, shares_reward_nodes=True)
    if capacity(plan) < plan.fewest:
        remedy = "add nodes, lower cluster.workers" + (" or set cluster.device=cpu" if gpu else " or cluster.threads")
        raise ReelcapError(f"the job needs {plan.describe()}, and the cluster can hold {capacity(plan)}: {remedy}")
    return replace(plan, capacity=capacity(plan))
