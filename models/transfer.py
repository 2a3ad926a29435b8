"""Sending a batch's tensors to a device, from the thread that prepares batches."""

import torch
from torch import Tensor


def staged(tensor: Tensor, device: torch.device) -> Tensor:
    """Return a CPU tensor in memory that `device` can copy from by itself: pinned memory, for a GPU."""
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # a new thread would start a context on the first GPU
        return tensor.pin_memory()


def to_device(tensor: Tensor, device: torch.device | None) -> Tensor:
    """Queue the copy of a CPU tensor, without waiting for the work that the device already has."""
    return staged(tensor, device).to(device, non_blocking=True) if device else tensor
