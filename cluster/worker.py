"""What a Ray Train worker does: run the loop, keep in touch with the driver, and say why it stopped."""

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

BEAT_SECONDS = 0.3
_COLLECTIVE_FAILED = re.compile(r"gloo/transport|\bNCCL\b")  # gloo raises a plain RuntimeError


@dataclass(frozen=True)
class Failure:
    """`error` is raised in the driver. Without one, another process is to blame, and a restart may help."""

    error: Exception | None
    cause: str = ""


def brief(error: object) -> str:
    """Ray and NCCL give the cause last."""
    return " ".join(str(error).split())[-300:]


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, ray.exceptions.RayTaskError):  # from a reward actor
        error = error.cause
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failure(OSError(error.errno, error.strerror))
    from_elsewhere = ray.exceptions.RayError | torch.distributed.DistError
    if isinstance(error, from_elsewhere) or _COLLECTIVE_FAILED.search(str(error)):
        return Failure(None, brief(error))
    if isinstance(error, ReelcapError | OSError):
        return Failure(ReelcapError(str(error)))
    if isinstance(error, torch.OutOfMemoryError):
        return Failure(ReelcapError("a worker ran out of GPU memory: raise deepspeed.accumulate or deepspeed.zero"))
    return Failure(RuntimeError("a worker failed:\n" + "".join(traceback.format_exception(error))))


def work(run: Run, threads: int, pool: RewardPool | None, mailbox: Any) -> None:
    rank, stop, finished = ray.train.get_context().get_world_rank(), Event(), Event()

    def beat() -> None:
        with suppress(ray.exceptions.RayError):  # the driver has given these workers up
            while not finished.is_set():
                if ray.get(mailbox.beat.remote(rank)):
                    stop.set()
                finished.wait(BEAT_SECONDS)

    Thread(target=beat, daemon=True).start()
    torch.set_num_threads(threads)
    if pool:
        pool.turn = rank
    try:
        # An actor serves one caller's calls in order, so each answer also shows that all earlier events have arrived.
        with guarding_writes(lambda: ray.get(mailbox.beat.remote(rank))):  # which raises once we are given up
            Trainer(run, get_device(), pool, lambda event: mailbox.put.remote(pickle.dumps(event)), stop.is_set).train()
        ray.get(mailbox.finish.remote(rank))
    except Exception as error:
        ray.get(mailbox.put.remote(pickle.dumps(failure_of(error))))
        raise
    finally:
        finished.set()
