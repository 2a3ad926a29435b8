"""What each worker is given."""

import os
from dataclasses import dataclass

from reelcap.errors import ReelcapError
from reelcap.training.recipe import ClusterConfig


@dataclass(frozen=True)
class Plan:
    workers: int | tuple[int, int]
    gpu: bool
    threads: int
    embedded: bool


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def embedded_cpus(config: ClusterConfig) -> int:
    """Ray's CPUs are only a count, so an embedded cluster declares as many as the recipe asks for."""
    most = config.worker_range[1]
    return most * (config.threads or max(1, local_cores() // most))


def plan_resources(config: ClusterConfig, embedded: bool, gpus: int) -> Plan:
    """Ray would wait for ever for workers that cannot be placed, so a cluster that cannot grow is checked here."""
    fewest, most = config.worker_range
    gpu = config.device == "gpu" or (config.device == "auto" and gpus > 0)
    if embedded and gpu and config.device == "auto":
        fewest, most = min(fewest, gpus), min(most, gpus)
    if embedded and gpu and gpus < fewest:
        raise ReelcapError(
            f"{fewest} workers need a GPU each, and there are {gpus}: lower cluster.workers or set cluster.device=cpu"
        )
    threads = config.threads or (embedded_cpus(config) // most if embedded else 1)
    return Plan(most if fewest == most else (fewest, most), gpu, threads, embedded)
