"""Which errors in a worker are worth a restart."""

import errno
import re
import traceback
from dataclasses import dataclass

import ray
import torch

from reelcap.base.errors import ReelcapError

_OUT_OF_GPU_MEMORY = re.compile(r"(CUDA|Cuda failure).*out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED")
_OUT_OF_MEMORY = "DefaultCPUAllocator: "
_KERNEL_BUG = "device-side assert triggered"  # such as an index out of range
# gloo, cuBLAS, cuDNN and parts of NCCL raise a plain RuntimeError.
_DEVICE_OR_NETWORK = re.compile(r"gloo/transport|\bNCCL\b|\bCUDA (driver )?error|CU(BLAS|DNN)_STATUS_")
_MEMORY_KEYS = (
    "raise deepspeed.accumulate, or set deepspeed.checkpoint_activations=true, or deepspeed.zero=3 with more "
    "cluster.workers"
)


@dataclass(frozen=True)
class Failure:
    """`error` is raised in the driver. Without one, another process or a device is to blame, and a restart may help."""

    error: Exception | None
    cause: str = ""
    unfit_node: str | None = None  # the id of a node on which a restart would fail again


def short_cause(error: object) -> str:
    """Return the end of an error's message on one line. Ray and NCCL give the cause last."""
    return " ".join(str(error).split())[-300:]


def first_line(error: BaseException) -> str:
    """Return the cause of a CUDA error, which general advice follows."""
    return str(error).strip().partition("\n")[0]


def classify_failure(error: BaseException) -> Failure:
    """Tell an error that a restart may mend from a bug, bad input or a lack of room, which end the run."""
    if isinstance(error, ray.exceptions.RayTaskError):  # from a reward actor
        error = error.cause
    text = str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failure(OSError(error.errno, error.strerror))
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY in text:
        return Failure(ReelcapError(f"a worker ran out of memory: {_MEMORY_KEYS}"))
    if isinstance(error, torch.OutOfMemoryError) or _OUT_OF_GPU_MEMORY.search(text):
        return Failure(ReelcapError(f"a worker ran out of GPU memory: {_MEMORY_KEYS} or with deepspeed.offload"))
    if _KERNEL_BUG not in text:
        if isinstance(error, torch.AcceleratorError):
            return Failure(None, first_line(error))
        if isinstance(error, ray.exceptions.RayError | torch.distributed.DistError) or _DEVICE_OR_NETWORK.search(text):
            return Failure(None, short_cause(error))
    if isinstance(error, ReelcapError | OSError):
        return Failure(ReelcapError(text))
    return Failure(RuntimeError("a worker failed:\n" + "".join(traceback.format_exception(error))))
