"""Streaming work through Ray Data: CPU tasks prepare batches, and a pool of actors runs a model on them.

A row of the dataset is one pickled job, batch or result, so a batch holds the same clips however it is scheduled.
"""

import logging
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import pyarrow
import ray
import ray.data

from reelcap.base.errors import ReelcapError
from reelcap.cluster.fanout import JobActor, capacity, on_this_node
from reelcap.cluster.plan import WORKER_TUNING, local_cores
from reelcap.cluster.session import is_embedded, ray_session

Job = TypeVar("Job")
Work = TypeVar("Work")
Result = TypeVar("Result")

_JOBS_IN_BLOCK, _RETRIES = 256, 5
# Ray Data keeps statistics of every block on the driver, so the jobs run in rounds. Each loads the model again.
_BLOCKS_IN_ROUND = 8  # for each actor
_STORE_BYTES = 256 << 20  # for each actor: Ray Data uses half, and a batch of large frames takes 60 MB
# Without GPUs, an actor leaves this much of its CPU to the tasks, which so run on the same nodes and never starve.
_TASK_SHARE = 0.01
_ROWS: dict[str, Any] = {"batch_size": None, "batch_format": "pyarrow"}


def stream(
    jobs: Iterable[Job],
    prepare: Callable[[Job], Iterable[Work]],
    load: Callable[[], Callable[[Work], Result]],
    workers: int,
    preload: Sequence[str] = (),
) -> Generator[Result, None, None]:
    """Yield the result of each piece of work, in any order. `load` returns the function that does one.

    Ray repeats what a lost node held. `preload` names the modules that the actors need. Raises the first
    `ReelcapError`, or one with the remedy if a task or an actor keeps dying.
    """
    embedded, jobs, modules = is_embedded(), iter(jobs), ["ray.data", __name__, *preload]
    with ray_session(max(workers, local_cores()), modules, WORKER_TUNING, workers * _STORE_BYTES):
        cpus, gpus = capacity("CPU"), capacity("GPU")
        if not cpus:
            raise ReelcapError("the cluster declares no CPU: add a node, or give the head --num-cpus")
        count = min(workers, gpus or cpus)
        threads = max(1, local_cores() // count) if embedded else 1
        pool = ray.data.ActorPoolStrategy(
            min_size=1, initial_size=count, max_size=count, max_tasks_in_flight_per_actor=2 if gpus else 1
        )
        tasks = {"num_cpus": 1 if gpus else _TASK_SHARE, "max_retries": _RETRIES}
        actors = {"num_cpus": 0 if gpus else 1 - _TASK_SHARE, "num_gpus": min(gpus, 1), "max_task_retries": _RETRIES}
        blocks = iter(lambda: list(islice(jobs, _JOBS_IN_BLOCK)), [])
        _quieten()
        while stored := [ray.put(_table(block)) for block in islice(blocks, _BLOCKS_IN_ROUND * count)]:
            yield from _results(
                _dataset(stored)
                .map_batches(_one_by_one, num_cpus=0, compute=ray.data.TaskPoolStrategy(1), **_ROWS)
                .map_batches(_prepare, fn_args=[prepare], compute=ray.data.TaskPoolStrategy(cpus), **tasks, **_ROWS)
                .map_batches(ModelActor, fn_constructor_args=[load, threads], compute=pool, **actors, **_ROWS)
            )


def _dataset(stored: list[Any]) -> Any:
    dataset = ray.data.from_arrow_refs(stored)
    context = dataset.context
    context.target_max_block_size = context.target_min_block_size = 1  # a row leaves its task as soon as it is made
    context.execution_no_progress_timeout_s = -1  # a long video, or a wait for nodes, is no fault
    # An actor that waits for a slow file must stay, as a pool with so few tasks in flight would never grow again.
    context.autoscaling_config.actor_pool_util_downscaling_threshold = -1
    return dataset


def _results(dataset: Any) -> Iterator[Any]:
    try:
        for table in dataset.iter_batches(prefetch_batches=0, **_ROWS):
            for result in _values(table):
                if isinstance(result, ReelcapError):
                    raise result
                yield result
    except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError, ray.exceptions.WorkerCrashedError):
        raise ReelcapError(
            "a worker keeps dying, perhaps for lack of memory: run the command again with fewer --workers"
        ) from None


class ModelActor:
    def __init__(self, load: Callable[[], Any], threads: int) -> None:
        self._actor = JobActor(load, threads)

    def __call__(self, table: pyarrow.Table) -> Iterator[pyarrow.Table]:
        for work in _values(table):
            yield _table([work if isinstance(work, ReelcapError) else self._actor.run(work)])


def _prepare(table: pyarrow.Table, prepare: Callable[[Any], Iterable[Any]]) -> Iterator[pyarrow.Table]:
    try:
        for job in _values(table):
            yield from (_table([work]) for work in prepare(job))
    except (ReelcapError, OSError) as error:
        yield _table([on_this_node(error)])


def _one_by_one(table: pyarrow.Table) -> Iterator[pyarrow.Table]:
    """Give each job a block, and so a task. `repartition` would wait for a whole CPU."""
    for row in range(len(table)):
        yield table.take([row])


def _table(values: Sequence[object]) -> pyarrow.Table:
    pickles = [pickle.dumps(value, pickle.HIGHEST_PROTOCOL) for value in values]
    return pyarrow.table({"pickle": pyarrow.array(pickles, pyarrow.large_binary())})


def _values(table: pyarrow.Table) -> Iterator[Any]:
    return (pickle.loads(cell.as_buffer()) for cell in (table["pickle"] if len(table) else ()))


def _quieten() -> None:
    """The command shows its own progress and errors. Ray Data's log files still get everything."""
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":
            handler.setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
