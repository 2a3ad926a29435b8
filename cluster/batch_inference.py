"""Streaming work through Ray Data: CPU tasks prepare batches, and a pool of actors runs a model on them.

A row of the dataset is one pickled job, batch or result, so a batch holds the same clips however it is scheduled.
"""

import logging
import pickle
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, TypeVar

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
_JOBS_IN_ROUND = 2048  # for each actor
_STORE_BYTES = 256 << 20  # for each actor: Ray Data uses half, and a batch of large frames takes 60 MB
# Without GPUs, an actor leaves this much of its CPU to the tasks, which so run on the same nodes and never starve.
_TASK_SHARE = 0.01
_LOSSES = (
    ray.exceptions.RayActorError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.WorkerCrashedError,
)
_ROWS: dict[str, Any] = {"batch_size": None, "batch_format": "pyarrow"}


def stream(
    jobs: Iterable[Job],
    prepare: Callable[[Job], Iterable[Work]],
    load: Callable[[], Callable[[Work], Result]],
    workers: int,
    preload: Sequence[str] = (),
) -> Generator[Result, None, None]:
    """Yield the result of each piece of work, in any order. `load` returns the function that does one.

    What a lost actor or node held is done again. `preload` names the modules that the actors need. Raises the first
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
        # A restarting actor keeps its tasks until it finds room, which after the loss of a node may be never.
        actors = {"num_cpus": 0 if gpus else 1 - _TASK_SHARE, "num_gpus": min(gpus, 1), "max_restarts": 0}

        def pipeline(tickets: Iterable[_Ticket]) -> Any:
            with warnings.catch_warnings(action="ignore"):  # the limits on retries have no named parameters yet
                return (
                    _dataset(iter(tickets))
                    .map_batches(_one_by_one, num_cpus=0, compute=ray.data.TaskPoolStrategy(1), **_ROWS)
                    .map_batches(_prepare, fn_args=[prepare], compute=ray.data.TaskPoolStrategy(cpus), **tasks, **_ROWS)
                    .map_batches(ModelActor, fn_constructor_args=[load, threads], compute=pool, **actors, **_ROWS)
                )

        _quieten()
        while own := list(islice(jobs, _JOBS_IN_ROUND * count)):
            yield from _run_round({number: _Ticket(number, job, set()) for number, job in enumerate(own)}, pipeline)


class _Ticket(NamedTuple):
    number: int
    job: Any
    done: set[int]  # the places of its pieces whose results have come


class _Piece(NamedTuple):
    """Some work of a job or, later, its result."""

    job: int
    place: int
    is_last: bool
    value: Any


def _run_round(left: dict[int, _Ticket], pipeline: Callable[[Iterable[_Ticket]], Any]) -> Iterator[Any]:
    """After a loss, run what is left on a new pool, of as many actors as now fit."""
    counts, tries = dict[int, int](), 0
    while left:
        if (tries := tries + 1) > _RETRIES:
            raise ReelcapError(
                "a worker keeps dying, perhaps for lack of memory: run the command again with fewer --workers"
            )
        with suppress(*_LOSSES):
            tables = pipeline(left.values()).iter_batches(prefetch_batches=0, **_ROWS)
            for job, place, is_last, result in chain.from_iterable(map(_values, tables)):
                if isinstance(result, ReelcapError):
                    raise result
                if job in left and place not in (done := left[job].done):
                    done.add(place)
                    counts |= {job: place + 1} if is_last else {}
                    if job in counts and done.issuperset(range(counts[job])):
                        del left[job]
                    tries = 0
                    if result is not None:
                        yield result


def _dataset(tickets: Iterator[_Ticket]) -> Any:
    blocks = iter(lambda: list(islice(tickets, _JOBS_IN_BLOCK)), [])
    stored: list[Any] = [ray.put(_table(block)) for block in blocks]
    dataset = ray.data.from_arrow_refs(stored)
    context = dataset.context
    context.target_max_block_size = context.target_min_block_size = 1  # a row leaves its task as soon as it is made
    context.execution_no_progress_timeout_s = -1  # a long video, or a wait for nodes, is no fault
    # An actor that waits for a slow file must stay, as a pool with so few tasks in flight would never grow again.
    context.autoscaling_config.actor_pool_util_downscaling_threshold = -1
    return dataset


class ModelActor:
    def __init__(self, load: Callable[[], Any], threads: int) -> None:
        self._actor = JobActor(load, threads)

    def __call__(self, table: pyarrow.Table) -> Iterator[pyarrow.Table]:
        for piece in _values(table):
            is_work = piece.value is not None and not isinstance(piece.value, ReelcapError)
            value = self._actor.run(piece.value) if is_work else piece.value
            yield _table([_Piece(piece.job, piece.place, piece.is_last, value)])


def _prepare(table: pyarrow.Table, prepare: Callable[[Any], Iterable[Any]]) -> Iterator[pyarrow.Table]:
    for number, job, done in _values(table):
        try:
            pieces = iter(prepare(job))
            for place, (work, following) in enumerate(pairwise(chain([next(pieces, None)], pieces, [None]))):
                if place not in done:
                    yield _table([_Piece(number, place, following is None, work)])
        except (ReelcapError, OSError) as error:
            yield _table([_Piece(number, 0, True, on_this_node(error))])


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
