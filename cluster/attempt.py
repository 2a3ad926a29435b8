"""One set of Ray Train workers, from its start until it finishes or one of them is lost."""

import os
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
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback

from reelcap.base.privacy import NO_TELEMETRY
from reelcap.cluster import NODE_ID
from reelcap.cluster.controller import end_controller, start_controller
from reelcap.cluster.mailbox import Mailbox, News
from reelcap.cluster.nodes import living_nodes
from reelcap.cluster.plan import WORKER_TUNING, Plan
from reelcap.cluster.rendezvous import OneMachineConfig
from reelcap.cluster.rewards import RewardPool
from reelcap.cluster.worker import Failure, brief, work
from reelcap.models.cuda_tuning import SWITCH
from reelcap.training.run.run import Run
from reelcap.training.tracking.events import Event

POLL_SECONDS, SHUTDOWN_SECONDS = 0.3, 5


class _Trainer(TorchTrainer):
    controller: Any

    def _initialize_and_run_controller(self, **settings: Any) -> Any:
        # `end_controller` does the work of this callback's process, and also for workers that never started.
        settings["callbacks"] = [c for c in settings["callbacks"] if not isinstance(c, PlacementGroupCleanerCallback)]
        return ray.get(self.controller.train.remote(**settings))


class Attempt:
    """Ray Train's own restarts would retry our bugs too, and take over a minute to give up on a node."""

    def __init__(self) -> None:
        """Until `begin`, it is a standby that holds no worker."""
        self.seats: list[str] = []
        self.loss: str | None = None  # why these workers cannot go on
        self._news = News([], {}, set())
        here = {NODE_ID: ray.get_runtime_context().get_node_id()}
        self._mailbox: Any = ray.remote(num_cpus=0, label_selector=here)(Mailbox).remote()
        self._controller = start_controller()
        self._records = tempfile.TemporaryDirectory(prefix="reelcap-", ignore_cleanup_errors=True)

    def begin(self, run: Run, plan: Plan, seats: list[str], pool: RewardPool | None) -> None:
        self.seats, self._lost_after, mailbox = seats, run.recipe.cluster.lost_after, self._mailbox
        trainer = _Trainer(
            lambda: work(run, plan.threads, pool, mailbox),
            torch_config=(OneMachineConfig if plan.embedded else TorchConfig)(backend="nccl" if plan.gpu else "gloo"),
            scaling_config=ScalingConfig(
                num_workers=len(seats),
                use_gpu=plan.gpu,
                resources_per_worker=plan.demand,
                label_selector=[{NODE_ID: node} for node in seats],  # type: ignore[call-arg]
            ),
            run_config=RunConfig(  # type: ignore[call-arg]
                storage_path=self._records.name,
                name="ray",
                # By default, Ray Train tries for ever to start workers on the same nodes.
                failure_config=FailureConfig(controller_failure_limit=0, max_preemption_failures=0),  # type: ignore[call-arg]
                worker_runtime_env={"env_vars": NO_TELEMETRY | WORKER_TUNING | {SWITCH: os.environ.get(SWITCH, "")}},
            ),
        )
        trainer.controller = self._controller
        self._fitting = _in_background(trainer.fit)

    @property
    def started(self) -> bool:
        return len(self._news.silences) == len(self.seats)

    @property
    def finished(self) -> bool:
        return len(self._news.finished) == len(self.seats)

    def poll(self, stop: bool) -> tuple[list[Event], Exception | None]:
        """The events that have arrived, and an error that no restart would mend. `stop` asks for a checkpoint first."""
        time.sleep(POLL_SECONDS)
        ended = self._fitting.done()
        try:
            self._news = ray.get(self._mailbox.take.remote(stop))
        except ray.exceptions.RayActorError:
            self.loss = "the workers' mailbox died"
            return [], None
        letters = [pickle.loads(letter) for letter in self._news.letters]
        failures = [letter for letter in letters if isinstance(letter, Failure)]
        silent = {rank for rank, seconds in self._news.silences.items() if seconds > self._lost_after}
        if silent - self._news.finished:
            self.loss = f"a worker has been silent for {self._lost_after:g} s"
        elif failures:
            self.loss = f"a worker was lost ({failures[0].cause})"
        elif ended and not self.started:
            self.loss = f"the workers did not start ({brief(self._fitting.exception())})"
        elif ended and not self.finished:
            self.loss = "a worker was lost"
        elif not self.started and set(self.seats) - living_nodes().keys():
            self.loss = "a node was lost"
        events = [letter for letter in letters if not isinstance(letter, Failure)]
        return events, next((failure.error for failure in failures if failure.error), None)

    def close(self) -> None:
        """Without their mailbox, workers that are out of reach write nothing more."""
        if self.seats and self.finished:
            wait([self._fitting], SHUTDOWN_SECONDS)
        ray.kill(self._mailbox)
        end_controller(self._controller)
        self._records.cleanup()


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
