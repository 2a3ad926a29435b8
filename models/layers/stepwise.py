"""A matrix product that is taken at every time step."""

from typing import Any

import torch
from torch import Tensor


class StepwiseProduct:
    """Each call gives the next `sizes[t]` rows of `ahead`, plus its input times the transposed `weight`.

    The weight's gradient is one product over all steps, where autograd would make and add a whole matrix for each.
    """

    def __init__(self, ahead: Tensor, weight: Tensor, sizes: list[int]) -> None:
        device = weight.device.type
        kind = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        self._inputs: list[Tensor] = []
        self._matrix = weight.detach().to(kind).T
        self._ahead = iter(_WeightGradient.apply(ahead, weight, self._inputs, kind).split(sizes))

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self._matrix.dtype)
        self._inputs.append(inputs.detach())
        return torch.addmm(next(self._ahead), inputs, self._matrix)


class _WeightGradient(torch.autograd.Function):
    """Passes on `ahead`, whose gradient is that of all the products."""

    @staticmethod
    def forward(context: Any, ahead: Tensor, weight: Tensor, inputs: list[Tensor], kind: torch.dtype) -> Tensor:
        context.inputs = inputs
        if ahead.stride(0) == 0:  # one row, expanded
            return ahead[:1].to(kind).expand_as(ahead)
        return ahead.to(kind).view_as(ahead)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        return gradient, gradient.T @ torch.cat(context.inputs), None, None
