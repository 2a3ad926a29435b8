"""Running independent jobs on actors all over the cluster, each of which loads its model once."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import ray

from reelcap.base.errors import ReelcapError
from reelcap.base.garbage import postpone_full_collections
from reelcap.cluster.nodes import node_types
from reelcap.cluster.plan import local_cores
from reelcap.cluster.session import is_embedded, ray_session

# Each actor holds a whole model, so on one machine more than this many must be asked for.
DEFAULT_CPU_WORKERS = 4
Key = TypeVar("Key")
Job = TypeVar("Job")
Result = TypeVar("Result")


class JobActor:
    """Runs jobs with the function that `load` returns. It loads at its first job, and so again after a restart."""

    def __init__(self, load: Callable[[], Any], threads: int) -> None:
        postpone_full_collections()
        import torch

        torch.set_num_threads(threads)
        self.load = load
        self.function: Any = None

    def ready(self) -> None:
        """Return once the actor has been placed and has started."""

    def run(self, job: object) -> object:
        """Run a job. An error in the user's input is returned, since Ray would wrap a raised one in a traceback."""
        try:
            self.function = self.function or self.load()
            return self.function(job)
        except (ReelcapError, OSError) as error:
            return on_this_node(error)


def on_this_node(error: Exception) -> ReelcapError:
    node = ray.util.get_node_ip_address()
    return ReelcapError(str(error) if node == "127.0.0.1" else f"on node {node}: {error}")


def plan_actors(workers: int | None, jobs: int, cpus: int, gpus: int, embedded: bool = True) -> int:
    """Return how many actors to start: never more than there are jobs, or devices to hold them."""
    return max(1, min(workers or gpus or (DEFAULT_CPU_WORKERS if embedded else cpus), gpus or cpus, jobs))


def fan_out_session(workers: int | None) -> AbstractContextManager[None]:
    """Return a context in which calls of `fan_out` share one cluster. Outside it, each starts its own."""
    return ray_session(max(workers or 1, local_cores()), preload=["torch"])


def fan_out(
    load: Callable[[], Callable[[Job], Result]],
    jobs: Mapping[Key, Job],
    workers: int | None,
    finished: Callable[[Key, Result], None],
    use_gpus: bool = True,
) -> None:
    """Call `finished` with each job's key and result as they arrive. `load` returns the function that does a job.

    Each actor takes a GPU if there are any and `use_gpus`, or else a CPU.
    Raises the first `ReelcapError` of a job, or one that names the remedy if an actor keeps dying.
    """
    embedded = is_embedded()
    with fan_out_session(workers):
        cpus, gpus = capacity("CPU"), capacity("GPU") if use_gpus else 0
        if not cpus + gpus:
            raise ReelcapError("the cluster declares no CPU: add a node, or give the head --num-cpus")
        count = plan_actors(workers, len(jobs), cpus, gpus, embedded)
        threads = max(1, local_cores() // count) if embedded else 1
        remote = ray.remote(
            num_cpus=0 if gpus else 1,
            num_gpus=min(gpus, 1),
            max_restarts=2,
            max_task_retries=2,
            scheduling_strategy="SPREAD",
        )
        actors: list[Any] = [remote(JobActor).remote(load, threads) for _ in range(count)]
        try:
            _dispatch(actors, jobs, finished)
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
            raise ReelcapError(
                "a worker died, perhaps for lack of memory: run the command again with fewer --workers"
            ) from None
        finally:
            for actor in actors:
                ray.kill(actor)


def capacity(resource: str) -> int:
    """Return how much of a resource the cluster has, or can scale to."""
    return int(max(sum(each.get(resource, 0) * count for each, count in types) for types in node_types()))


def _dispatch(actors: list[Any], jobs: Mapping[Key, Job], finished: Callable[[Key, Any], None]) -> None:
    """Give each actor a job whenever it is free, so that one for which there is no room holds nothing up."""
    waiting, left = list(reversed(list(jobs))), len(jobs)
    calls: dict[Any, tuple[Any, Key | None]] = {actor.ready.remote(): (actor, None) for actor in actors}
    while left:
        (call,), _ = ray.wait(list(calls))
        (actor, key), result = calls.pop(call), ray.get(call)
        if isinstance(result, ReelcapError):
            raise result
        if waiting:
            following = waiting.pop()
            calls[actor.run.remote(jobs[following])] = actor, following
        else:
            ray.kill(actor)  # its place may be needed by one whose node is lost
        if key is not None:
            finished(key, result)
            left -= 1
