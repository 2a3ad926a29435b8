"""Weights that are divided among workers, and the same few operations on those that are not.

A divided weight keeps its shape, type and device, but holds no values. Its `share` has this worker's part of them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Piece(NamedTuple):
    """Some consecutive values of a tensor."""

    shape: tuple[int, ...]  # of the whole
    start: int  # in the flattened whole
    values: Tensor
    is_share: bool = False  # other workers hold the rest; otherwise each holds the whole


@dataclass(frozen=True)
class Share:
    values: nn.Parameter  # flat, and padded to the same size on every worker
    start: int
    gather: Callable[[], Tensor]


def span(size: int, rank: int, world: int) -> slice:
    """Which of so many values are a worker's."""
    each = -(-size // world)
    return slice(min(size, rank * each), min(size, (rank + 1) * each))


def share_of(weight: Tensor) -> Share | None:
    return getattr(weight, "share", None)


def piece_of(weight: Tensor, like_share: Tensor | None = None) -> Piece:
    """A view of the values that this process holds, or of a tensor that is laid out as they are."""
    if (share := share_of(weight)) is None:
        return Piece(weight.shape, 0, (weight if like_share is None else like_share).detach())
    padded = share.values if like_share is None else like_share
    return Piece(weight.shape, share.start, padded.detach()[: weight.numel() - share.start], is_share=True)


def whole(weight: Tensor) -> Tensor:
    return share.gather() if (share := share_of(weight)) else weight.detach()


@contextmanager
def whole_weights(module: nn.Module) -> Iterator[None]:
    """Give a small module's weights their values, to be read."""
    before = {weight: weight.data for weight in module.parameters()}
    for weight in before:
        weight.data = whole(weight)
    try:
        yield
    finally:
        for weight, data in before.items():
            weight.data = data


def placeholder(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    """It takes no memory, and spoils the result of any code that computes with it."""
    return torch.full((), torch.nan, dtype=dtype, device=device).expand(shape)


def cast(weight: Tensor, dtype: torch.dtype) -> None:
    if share := share_of(weight):
        share.values.data = share.values.data.to(dtype)
        weight.data = placeholder(weight.shape, dtype, weight.device)
    else:
        weight.data = weight.data.to(dtype)
