"""Which errors in a worker are worth a restart."""

import errno
import re

import pytest
import ray
import torch
from torch.distributed import DistBackendError

from reelcap import ReelcapError
from reelcap.cluster.failures import classify_failure
from reelcap.training.config.loading import load_recipe


@pytest.mark.parametrize(
    "error",
    [
        DistBackendError("NCCL error\nLast error:\nno socket interface found"),
        RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer"),
        ray.exceptions.RayError("the actor is unavailable"),
        RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
    ],
)
def test_what_another_process_or_a_device_caused_is_retried_and_keeps_its_cause(error):
    failure = classify_failure(error)
    assert failure.error is None and failure.cause.endswith(str(error).splitlines()[-1])


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (KeyError("a bug"), RuntimeError),
        (ray.exceptions.RayTaskError("score", "", KeyError("a bug in a reward actor")), RuntimeError),
        (torch.AcceleratorError("CUDA error: device-side assert triggered"), RuntimeError),
        (DistBackendError("NCCL watchdog: CUDA error: device-side assert triggered"), RuntimeError),
        (ReelcapError("a cut shard"), ReelcapError),
        (OSError(errno.ENOSPC, "No space left on device"), OSError),
    ],
)
def test_bugs_and_bad_input_are_not(error, kind):
    assert type(classify_failure(error).error) is kind


def test_a_failing_gpu_is_retried_and_its_cause_is_kept_without_the_advice():
    cause = "CUDA error: uncorrectable ECC error encountered"
    failure = classify_failure(torch.AcceleratorError(f"{cause}\nFor debugging consider CUDA_LAUNCH_BLOCKING=1"))
    assert (failure.error, failure.cause) == (None, cause)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        DistBackendError("NCCL error: unhandled cuda error\nLast error:\nCuda failure 2 'out of memory'"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4611686018427387904 bytes"),
    ],
)
def test_a_lack_of_memory_names_keys_that_exist(error):
    keys = re.findall(r"\b[a-z]+\.[a-z_]+", str(classify_failure(error).error))
    assert "deepspeed.accumulate" in keys and set(keys) <= load_recipe("dcrl").flat().keys()
