"""One set of Ray Train workers, from its start until it finishes or one of them is lost."""

import logging
import pickle
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from threading import Thread
from typing import Any

import ray

from reelcap.cluster import NODE_ID
from reelcap.cluster.failures import Failure, short_cause
from reelcap.cluster.liveness import Endpoint, Silences
from reelcap.cluster.monitor import WorkerMonitor, WorkerStatus
from reelcap.cluster.nodes import raylets
from reelcap.cluster.plan import Plan
from reelcap.cluster.ray_internals import actor_process, fit, start_controller
from reelcap.cluster.rewards import RewardPool
from reelcap.cluster.slots import Slot
from reelcap.cluster.worker import imported_modules, join, train_worker
from reelcap.training.run.run import Run
from reelcap.training.tracking.events import Event

POLL_SECONDS = 0.2
LATE_SECONDS = 1  # without a heartbeat, after which a worker's process is pinged
RENDEZVOUS_SECONDS = 25  # beyond `cluster.lost_after`, for workers on several nodes to connect
_INTERFACES = "open the ports between them, or name the right interface in GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME"


class Attempt:
    """Starts workers and watches them. Until `start` it is a standby, which holds no worker.

    Ray Train's own restarts are off: they would retry our bugs too, and take over a minute to give up on a node.
    """

    def __init__(self, plan: Plan) -> None:
        self.failure: str | None = None  # why these workers cannot go on
        self.unfit_nodes: set[str] = set()  # those on which a restart would fail in the same way
        self.cut_links: set[tuple[str, str]] = set()  # a node, and another that it cannot reach
        self._plan, self._status = plan, WorkerStatus([], {}, {}, set(), set())
        self._slots: Sequence[Slot] = ()
        self._workers: list[Any] = []
        self._silences, self._all_joined_at = Silences[int](), float("inf")
        here = {NODE_ID: ray.get_runtime_context().get_node_id()}
        remote = ray.remote(num_cpus=0, label_selector=here, enable_task_events=False)  # type: ignore[call-overload]
        self._controller = start_controller()
        self._monitor: Any = remote(WorkerMonitor).remote()
        self._storage = tempfile.TemporaryDirectory(prefix="reelcap-", ignore_cleanup_errors=True)

    def start(self, run: Run, slots: Sequence[Slot], proven_nodes: set[str]) -> None:
        """Start a worker in each slot, without waiting for them. Workers on `proven_nodes` have connected before."""
        self._slots, self._lost_after, self._proven_nodes = list(slots), run.recipe.cluster.lost_after, proven_nodes
        self._raylets = {node: raylet for node, raylet in raylets().items() if node in {slot.node for slot in slots}}
        for number, slot in enumerate(slots):
            self._workers.append(worker := slot.take_worker())
            peers = {node: raylet for node, raylet in self._raylets.items() if node != slot.node}
            worker.execute.remote(join, self._monitor, number, peers, slot.last_process)

    def train(self, run: Run, pool: RewardPool | None) -> None:
        """Let the workers train once they have started."""
        trainer = self._trainer(run, pool)
        self._fitting = _in_background(lambda: fit(trainer, self._controller, self._workers))

    @property
    def started(self) -> bool:
        """Whether every worker has joined the process group."""
        return len(self._status.started) == len(self._slots)

    @property
    def finished(self) -> bool:
        return len(self._status.finished) == len(self._slots)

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
        if unfit := [failure for failure in failures if failure.unfit_node]:
            self.failure, self.unfit_nodes = unfit[0].cause, {str(failure.unfit_node) for failure in unfit}
        elif failures:
            self.failure = f"a worker was lost ({failures[0].cause})"
        elif ended and not self.started:
            self.failure = f"the workers did not start ({short_cause(self._fitting.exception())})"
        elif ended and not self.finished:
            self.failure = "a worker was lost"
        elif not self.finished:
            self.failure = self._silent_worker() or self._cut_link() or self._stalled_start()
        events = [message for message in messages if not isinstance(message, Failure)]
        return events, next((failure.error for failure in failures if failure.error), None)

    def prepare_spares(self) -> None:
        """Start a spare in each slot, with the imports that these workers have needed so far."""
        modules = self._workers[0].execute.remote(imported_modules)
        for slot in self._slots:
            slot.prepare_spare(modules, self._monitor)

    def close(self) -> None:
        """End the workers. One that is out of reach writes nothing more, as it asks the monitor before each write."""
        for slot, worker in zip(self._slots, self._workers, strict=False):
            slot.last_process = actor_process(worker).pid
        for actor in (self._monitor, self._controller, *self._workers):
            ray.kill(actor)
        self._storage.cleanup()

    def _trainer(self, run: Run, pool: RewardPool | None) -> Any:
        # Ray Train takes seconds to import, during which the controller starts.
        from ray.train import FailureConfig, RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        from reelcap.cluster.rendezvous import RendezvousConfig

        logging.getLogger("ray.train").setLevel(logging.ERROR)
        plan = self._plan  # the workers' function must not hold `self`
        file = Path(self._storage.name) / "group" if plan.embedded else None
        return TorchTrainer(
            lambda: train_worker(run, plan.threads, pool),
            torch_config=RendezvousConfig("nccl" if plan.gpu else "gloo", file),  # type: ignore[arg-type]
            scaling_config=ScalingConfig(
                num_workers=len(self._slots), use_gpu=plan.gpu, resources_per_worker=plan.worker_resources
            ),
            run_config=RunConfig(
                storage_path=self._storage.name,
                name="ray",
                # By default, Ray Train tries for ever to start the workers.
                failure_config=FailureConfig(controller_failure_limit=0, max_preemption_failures=0),  # type: ignore[call-arg]
            ),
        )

    def _silent_worker(self) -> str | None:
        """Ping each worker whose heartbeat is late or, until it has a process, its node."""
        late: dict[int, Endpoint] = {}
        for number, (slot, worker) in enumerate(zip(self._slots, self._workers, strict=True)):
            if self._status.silent_seconds.get(number, float("inf")) < LATE_SECONDS or number in self._status.finished:
                continue
            if not (endpoint := actor_process(worker).endpoint or self._raylets.get(slot.node)):
                return "a node was lost"
            late[number] = endpoint
        if any(LATE_SECONDS + seconds > self._lost_after for seconds in self._silences.measure(late).values()):
            return f"a worker has been silent for {self._lost_after:g} s"
        return None

    def _cut_link(self) -> str | None:
        """This waits twice as long as `_silent_worker`, so that a lost node is not taken for a broken link."""
        silences = {
            (self._slots[number].node, peer): seconds
            for number, peers in self._status.unreachable.items()
            for peer, seconds in peers.items()
        }
        if max(silences.values(), default=0) < 2 * self._lost_after:
            return None
        self.cut_links = {link for link, seconds in silences.items() if seconds > self._lost_after}
        one, other = (self._raylets[node][0] for node in min(self.cut_links))
        return f"node {one} cannot reach node {other}"

    def _stalled_start(self) -> str | None:
        if self.started:
            return None
        if len(self._status.silent_seconds) < len(self._slots):
            return "another job took a worker's place" if any(slot.was_taken for slot in self._slots) else None
        self._all_joined_at, patience = (
            min(self._all_joined_at, time.monotonic()),
            RENDEZVOUS_SECONDS + self._lost_after,
        )
        if len(self._raylets) == 1 or time.monotonic() - self._all_joined_at < patience:
            return None
        self.unfit_nodes = self._raylets.keys() - self._proven_nodes
        return f"the workers' nodes did not connect within {patience:g} s: {_INTERFACES}, or raise cluster.lost_after"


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
