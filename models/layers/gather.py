"""Joining the rows of all workers, with gradients that flow back to each."""

from typing import Any

import torch
from torch import Tensor, distributed


def gather_rows(own: Tensor) -> tuple[Tensor, slice]:
    """Every worker's rows in order, and where this worker's are. Later dimensions are padded with zeros.

    Workers may hold different numbers of rows. All must call this together, and all go backward through it.
    """
    if not distributed.is_initialized() or distributed.get_world_size() == 1:
        return own, slice(0, len(own))
    rank = distributed.get_rank()
    shapes = torch.zeros(distributed.get_world_size(), own.ndim, dtype=torch.long, device=own.device)
    shapes[rank] = torch.tensor(own.shape)
    distributed.all_reduce(shapes)
    first = int(shapes[:rank, 0].sum())
    place = slice(first, first + len(own))
    joined = own.new_zeros(int(shapes[:, 0].sum()), *shapes[:, 1:].amax(0).tolist())
    joined[(place, *map(slice, own.shape[1:]))] = own
    return _Sum.apply(joined), place


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Sum.forward(context, gradient)
