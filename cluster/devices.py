"""Which GPU a worker uses. PyTorch is imported late, because the controller loads this module and needs none of it."""

import os
from typing import TYPE_CHECKING

import ray

if TYPE_CHECKING:
    import torch

# A worker sees all its node's GPUs, as under torchrun, so that NCCL can connect them directly. Ray Train would widen
# the view only once the group is known, by when a spare worker's imports may have made CUDA read the narrow one.
SEE_ALL_GPUS = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


def usable_gpus() -> int:
    """Count this machine's GPUs. Ray's own count comes from NVML, and includes some that this PyTorch cannot use."""
    import torch

    from reelcap.models.precision import best_device

    return torch.cuda.device_count() if best_device().type == "cuda" else 0


def own_device() -> "torch.device":
    """Return the GPU that Ray has given this worker, or else the CPU."""
    import torch

    if not (own := ray.get_gpu_ids()):
        return torch.device("cpu")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return torch.device("cuda", visible.split(",").index(str(own[0])) if visible else int(own[0]))


def select_device() -> "torch.device":
    """Make `own_device` the current one of this thread, and return it."""
    import torch

    if (device := own_device()).type == "cuda":
        torch.cuda.set_device(device)
    return device
