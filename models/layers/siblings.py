"""Beams that extend one parent differ only in their last token, so what does not read it is computed once."""

import numpy as np
import torch
from torch import Tensor

from reelcap.models.layers.kernels import runs_kernels


def siblings(parents: Tensor) -> tuple[Tensor, Tensor] | tuple[None, None]:
    """One row for each distinct parent, and every row's place among those.

    None stands for all rows: where no two have one parent, or where asking would wait for a GPU.
    """
    if runs_kernels(parents):
        _, eldest, places = np.unique(parents.numpy(), return_index=True, return_inverse=True)
        if len(eldest) < len(parents):
            return torch.from_numpy(eldest), torch.from_numpy(places)
    return None, None


def take(values: Tensor, rows: Tensor | None) -> Tensor:
    return values if rows is None else values.index_select(0, rows)
