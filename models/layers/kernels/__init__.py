"""Compiled loops that stand in for a layer's many small PyTorch operations on a CPU. Layers import only this module.

A layer states its formula in PyTorch, which is what runs on a GPU, and `fused` names the loops for it. Numba compiles
them at first use and keeps them in `__pycache__`. It misses a change to `arithmetic.py`: delete that folder then.
"""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

DEVICES = ("cpu",)

Formula = TypeVar("Formula", bound=Callable[..., Any])


def runs_kernels(tensor: Tensor) -> bool:
    return tensor.device.type in DEVICES and not torch.compiler.is_compiling()


def fused(name: str) -> Callable[[Formula], Formula]:
    """Run the loop `name` in place of the decorated formula on a CPU.

    The loop takes the formula's arguments as fp32 arrays, and returns a tuple of outputs and one of what to keep.
    `name_backward` takes what was kept and the outputs' gradients, and returns those of the leading arguments. Without
    it, the formula runs wherever gradients are recorded.
    """
    backward = f"{name}_backward"

    def decorate(formula: Formula) -> Formula:
        @wraps(formula)
        def run(*arguments: Any) -> Any:
            recording = torch.is_grad_enabled()
            if not runs_kernels(arguments[0]) or (recording and backward not in _loops()):
                return formula(*arguments)
            if recording:
                outputs = _Fused.apply(_loops()[name], _loops()[backward], *arguments)
            else:
                outputs = tuple(map(torch.from_numpy, _loops()[name](*map(as_array, arguments))[0]))
            return outputs if len(outputs) > 1 else outputs[0]

        return cast(Formula, run)

    return decorate


def dropout_mask(shape: Sequence[int], rate: float, training: bool, device: torch.device) -> Tensor:
    """Zeros at `rate`, and elsewhere the factor that keeps the mean at one."""
    if not training or not rate:
        return torch.ones(*shape, device=device)
    mask = torch.empty(*shape, device=device)
    if not runs_kernels(mask):
        return mask.bernoulli_(1 - rate).div_(1 - rate)
    _loops()["fill_mask"](mask.view(-1).numpy(), rate, *torch.randint(2**32, (2,)).tolist())
    return mask


@cache
def _loops() -> dict[str, Any]:
    """By name. Numba is imported only once a CPU runs a layer."""
    from reelcap.models.layers.kernels import attention, cells, distributions, dropout

    return vars(attention) | vars(cells) | vars(distributions) | vars(dropout)


def as_array(value: Any) -> np.ndarray:
    """A contiguous fp32 tensor shares its memory with the array. Numbers pass unchanged."""
    if not isinstance(value, Tensor):
        return value
    if value.dtype is not torch.float32 and value.is_floating_point():
        value = value.float()
    return value.contiguous().numpy(force=True)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, forward: Any, backward: Any, *arguments: Any) -> tuple[Tensor, ...]:
        outputs, context.kept = forward(*map(as_array, arguments))
        context.kernel = backward
        return tuple(map(torch.from_numpy, outputs))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        found = context.kernel(*context.kept, *map(as_array, gradients))
        return None, None, *map(torch.from_numpy, found), *[None] * (len(context.needs_input_grad) - 2 - len(found))
