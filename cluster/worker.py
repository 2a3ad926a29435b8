"""A Ray Train worker: it trains, sends heartbeats and events to the driver, and says why it stopped."""

import errno
import pickle
import re
import traceback
from contextlib import suppress
from dataclasses import dataclass
from threading import Event, Thread
from typing import Any

import ray
import torch
from ray.train.torch import get_device

from reelcap.base.errors import ReelcapError
from reelcap.base.files import guarding_writes
from reelcap.cluster.rewards import RewardPool
from reelcap.training.run.run import Run
from reelcap.training.run.trainer import Trainer

HEARTBEAT_SECONDS = 0.3
_COLLECTIVE_FAILED = re.compile(r"gloo/transport|\bNCCL\b")  # gloo raises a plain RuntimeError


@dataclass(frozen=True)
class Failure:
    """`error` is raised in the driver. Without one, another process is to blame, and a restart may help."""

    error: Exception | None
    cause: str = ""


def short_cause(error: object) -> str:
    """Return the end of an error's message on one line. Ray and NCCL give the cause last."""
    return " ".join(str(error).split())[-300:]


def classify_failure(error: BaseException) -> Failure:
    """Tell an error that a restart may mend from a bug or bad input, which ends the run."""
    if isinstance(error, ray.exceptions.RayTaskError):  # from a reward actor
        error = error.cause
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failure(OSError(error.errno, error.strerror))
    from_elsewhere = ray.exceptions.RayError | torch.distributed.DistError
    if isinstance(error, from_elsewhere) or _COLLECTIVE_FAILED.search(str(error)):
        return Failure(None, short_cause(error))
    if isinstance(error, ReelcapError | OSError):
        return Failure(ReelcapError(str(error)))
    if isinstance(error, torch.OutOfMemoryError):
        return Failure(ReelcapError("a worker ran out of GPU memory: raise deepspeed.accumulate or deepspeed.zero"))
    return Failure(RuntimeError("a worker failed:\n" + "".join(traceback.format_exception(error))))


def train_worker(run: Run, threads: int, pool: RewardPool | None, monitor: Any) -> None:
    """Train from the last checkpoint. An error is sent to the monitor as a `Failure`, and then raised."""
    rank, stop, finished = ray.train.get_context().get_world_rank(), Event(), Event()

    def send_heartbeats() -> None:
        with suppress(ray.exceptions.RayError):  # the driver has killed the monitor
            while not finished.is_set():
                if ray.get(monitor.heartbeat.remote(rank)):
                    stop.set()
                finished.wait(HEARTBEAT_SECONDS)

    Thread(target=send_heartbeats, daemon=True).start()
    torch.set_num_threads(threads)
    if pool:
        pool.next_actor = rank

    def report(event: object) -> None:
        monitor.send.remote(pickle.dumps(event))

    try:
        # Once the driver has killed the monitor, a heartbeat raises, so this worker cannot overwrite newer files.
        # An actor serves one caller's calls in order, so each answer also shows that all earlier events have arrived.
        with guarding_writes(lambda: ray.get(monitor.heartbeat.remote(rank))):
            Trainer(run, get_device(), pool, report, stop.is_set).train()
        ray.get(monitor.finish.remote(rank))
    except Exception as error:
        ray.get(monitor.send.remote(pickle.dumps(classify_failure(error))))
        raise
    finally:
        finished.set()
