"""A Ray Train worker: it imports, joins an attempt, trains, and tells the driver what happens and why it stopped."""

import pickle
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from threading import Event, Thread
from typing import Any, ClassVar

import psutil
import ray
import torch

from reelcap.base.files import guarding_writes
from reelcap.cluster.devices import select_device
from reelcap.cluster.failures import Failure, classify_failure, first_line
from reelcap.cluster.liveness import PING_SECONDS, Endpoint, Silences
from reelcap.cluster.rewards import RewardPool
from reelcap.training.run.run import Run
from reelcap.training.run.trainer import Trainer

HEARTBEAT_SECONDS, PREDECESSOR_SECONDS, MODULES_SECONDS = 0.3, 10, 3


class _Link:
    """This process's connection to the monitor of its attempt. Its threads end when the driver kills the monitor."""

    current: ClassVar["_Link"]

    def __init__(self, monitor: Any, number: int, peers: Mapping[str, Endpoint]) -> None:
        self.monitor, self.number, self.stop = monitor, number, Event()
        Thread(target=self._send_heartbeats, daemon=True).start()
        if peers:
            Thread(target=self._watch_peers, args=[peers], daemon=True).start()

    def heartbeat(self) -> None:
        """Raises once the driver has given this worker up. An answer also shows that earlier messages have arrived."""
        if ray.get(self.monitor.heartbeat.remote(self.number)):
            self.stop.set()

    def send(self, message: object) -> Any:
        return self.monitor.send.remote(pickle.dumps(message))

    def _send_heartbeats(self) -> None:
        with suppress(ray.exceptions.RayError):
            while True:
                self.heartbeat()
                time.sleep(HEARTBEAT_SECONDS)

    def _watch_peers(self, peers: Mapping[str, Endpoint]) -> None:
        silences = Silences[str]()
        with suppress(ray.exceptions.RayError):
            while True:
                ray.get(self.monitor.cannot_reach.remote(self.number, silences.measure(peers)))
                time.sleep(PING_SECONDS)


def imported_modules() -> list[str]:
    """Name this process's modules, but for DeepSpeed's, whose import needs settings and may take GPU memory."""
    return [name for name in sys.modules.copy() if not name.startswith(("deepspeed", "__"))]


def stand_by(modules: list[Any], monitor: Any) -> None:
    """Import what a running worker has, and wait for the end of its attempt.

    The reference to the modules' names is in a list, where Ray does not fail this call if that worker is lost.
    The names may be stored on that worker's node alone, so they are not waited for long.
    """
    with suppress(ray.exceptions.RayError):
        for name in ray.get(modules[0], timeout=MODULES_SECONDS):
            with suppress(Exception):  # some are made at run time
                import_module(name)
        while ray.get(monitor.is_alive.remote()):
            time.sleep(HEARTBEAT_SECONDS)


def join(monitor: Any, number: int, peers: Mapping[str, Endpoint], predecessor: int | None) -> None:
    """Start the heartbeats and the pings of the other workers' nodes, and check the GPU.

    `predecessor` is the process that had this slot, and holds the GPU's memory until it has ended.
    """
    link = _Link.current = _Link(monitor, number, peers)
    if not ray.get_gpu_ids():
        return
    if predecessor:
        with suppress(psutil.Error):
            psutil.Process(predecessor).wait(PREDECESSOR_SECONDS)
    try:
        torch.ones(1, device=select_device()).item()
    except Exception as error:  # which one depends on the build of PyTorch and on the driver
        cause = (
            f"node {ray.util.get_node_ip_address()} cannot use its GPU ({first_line(error)}): install a PyTorch that "
            "supports that GPU and its driver, or set cluster.device=cpu"
        )
        ray.get(link.send(Failure(None, cause, unfit_node=ray.get_runtime_context().get_node_id())))


def train_worker(run: Run, threads: int, pool: RewardPool | None) -> None:
    """Train from the last checkpoint. An error is sent to the monitor as a `Failure`, and then raised."""
    link = _Link.current
    link.monitor.start.remote(link.number)
    torch.set_num_threads(threads)
    if pool:
        pool.next_actor = link.number
    try:
        with guarding_writes(link.heartbeat):  # so a worker that was given up cannot overwrite newer files
            Trainer(run, select_device(), pool, link.send, link.stop.is_set).train()
        ray.get(link.monitor.finish.remote(link.number))
    except Exception as error:
        ray.get(link.send(classify_failure(error)))
        raise
