"""What should make a GPU faster, but has not been measured on one, and so is off unless a variable asks for it."""

import os
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from reelcap.models.captioner.base import Captioner, Memory, State

SWITCH = "REELCAP_CUDA_TUNING"

Step = Callable[[Captioner, Memory, State, Tensor], tuple[Tensor, State]]


def is_on(device: torch.device) -> bool:
    """Decoding then takes all rows to the length limit, as asking which have finished would wait for the GPU."""
    return device.type == "cuda" and os.environ.get(SWITCH) == "1"


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.pin_memory().to(device, non_blocking=True) if is_on(device) else tensor.to(device)


def decoding_step(model: Captioner, device: torch.device) -> Step:
    return _compiled_step() if is_on(device) and model.compiles else _step


def _step(model: Captioner, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
    return model.step(memory, state, tokens)


@cache
def _compiled_step() -> Step:
    return torch.compile(_step, dynamic=True)
