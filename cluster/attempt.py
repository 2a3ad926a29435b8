"""One set of Ray Train workers, from its start until it finishes or one of them is lost."""

import pickle
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer

from reelcap.base.privacy import NO_TELEMETRY
from reelcap.cluster import NODE_ID
from reelcap.cluster.monitor import WorkerMonitor, WorkerStatus
from reelcap.cluster.nodes import living_nodes
from reelcap.cluster.plan import WORKER_TUNING, Plan
from reelcap.cluster.ray_internals import fit, kill_controller, start_controller
from reelcap.cluster.rendezvous import FileStoreConfig
from reelcap.cluster.rewards import RewardPool
from reelcap.cluster.worker import Failure, short_cause, train_worker
from reelcap.training.run.run import Run
from reelcap.training.tracking.events import Event

POLL_SECONDS, SHUTDOWN_SECONDS = 0.3, 5


class Attempt:
    """Starts workers and watches their heartbeats. Until `start` it is a standby, which holds no worker.

    Ray Train's own restarts are off: they would retry our bugs too, and take over a minute to give up on a node.
    """

    def __init__(self, plan: Plan) -> None:
        self.worker_nodes: list[str] = []  # a node id for each worker
        self.failure: str | None = None  # why these workers cannot go on
        self._plan, self._status = plan, WorkerStatus([], {}, set())
        self._backend_config: Any = FileStoreConfig if plan.embedded else TorchConfig
        here = {NODE_ID: ray.get_runtime_context().get_node_id()}
        remote = ray.remote(num_cpus=0, label_selector=here, enable_task_events=False)  # type: ignore[call-overload]
        self._monitor: Any = remote(WorkerMonitor).remote()
        self._controller = start_controller(preload=self._backend_config.__module__)
        self._storage = tempfile.TemporaryDirectory(prefix="reelcap-", ignore_cleanup_errors=True)

    def start(self, run: Run, worker_nodes: list[str], pool: RewardPool | None) -> None:
        """Start a worker on each of `worker_nodes`, without waiting for them."""
        self.worker_nodes, self._lost_after = worker_nodes, run.recipe.cluster.lost_after
        plan, monitor = self._plan, self._monitor  # the workers' function must not hold `self`
        trainer = TorchTrainer(
            lambda: train_worker(run, plan.threads, pool, monitor),
            torch_config=self._backend_config(backend="nccl" if plan.gpu else "gloo"),
            scaling_config=ScalingConfig(
                num_workers=len(worker_nodes),
                use_gpu=plan.gpu,
                resources_per_worker=plan.worker_resources,
                label_selector=[{NODE_ID: node} for node in worker_nodes],  # type: ignore[call-arg]
            ),
            run_config=RunConfig(  # type: ignore[call-arg]
                storage_path=self._storage.name,
                name="ray",
                # By default, Ray Train tries for ever to start workers on the same nodes.
                failure_config=FailureConfig(controller_failure_limit=0, max_preemption_failures=0),  # type: ignore[call-arg]
                worker_runtime_env={"env_vars": NO_TELEMETRY | WORKER_TUNING},
            ),
        )
        self._fitting = _in_background(lambda: fit(trainer, self._controller))

    @property
    def started(self) -> bool:
        """Whether every worker has sent a heartbeat."""
        return len(self._status.silent_seconds) == len(self.worker_nodes)

    @property
    def finished(self) -> bool:
        return len(self._status.finished) == len(self.worker_nodes)

    def poll(self, stop: bool) -> tuple[list[Event], Exception | None]:
        """Wait a moment, and return the new events and any error that a restart would not mend.

        Sets `failure` if a worker was lost. `stop` asks the workers to save a checkpoint and finish.
        """
        time.sleep(POLL_SECONDS)
        ended = self._fitting.done()
        try:
            self._status = ray.get(self._monitor.poll.remote(stop))
        except ray.exceptions.RayActorError:
            self.failure = "the workers' monitor died"
            return [], None
        messages = [pickle.loads(message) for message in self._status.messages]
        failures = [message for message in messages if isinstance(message, Failure)]
        silent = {rank for rank, seconds in self._status.silent_seconds.items() if seconds > self._lost_after}
        if silent - self._status.finished:
            self.failure = f"a worker has been silent for {self._lost_after:g} s"
        elif failures:
            self.failure = f"a worker was lost ({failures[0].cause})"
        elif ended and not self.started:
            self.failure = f"the workers did not start ({short_cause(self._fitting.exception())})"
        elif ended and not self.finished:
            self.failure = "a worker was lost"
        elif not self.started and set(self.worker_nodes) - living_nodes().keys():
            self.failure = "a node was lost"
        events = [message for message in messages if not isinstance(message, Failure)]
        return events, next((failure.error for failure in failures if failure.error), None)

    def close(self) -> None:
        """End the workers. One that is out of reach writes nothing more, as it asks the monitor before each write."""
        if self.worker_nodes and self.finished:
            wait([self._fitting], SHUTDOWN_SECONDS)
        ray.kill(self._monitor)
        kill_controller(self._controller)
        self._storage.cleanup()


def _in_background(function: Callable[[], object]) -> Future[object]:
    """Call `function` in a daemon thread, so that Ctrl-C reaches our own code and does not wait for Ray."""
    future: Future[object] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=call, daemon=True).start()
    return future
