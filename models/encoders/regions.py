"""Pooling a backbone's last layer to a grid of regions."""

from math import isqrt

from torch import Tensor
from torch.nn import functional as F

from reelcap.base.errors import ReelcapError

NO_PATCHES = "this encoder's last layer is not a square of patches: leave out --grid, or choose another"


def pool_regions(cells: object, grid: int, *, channels_last: bool = False, extra_tokens: int = 0) -> Tensor:
    """[N, grid * grid, width], row by row, from a square map or from a sequence of tokens.

    A sequence is a square of patches after at most `extra_tokens` others, such as a class token. `channels_last`
    is needed only for a map whose shape does not tell.
    """
    if isinstance(cells, Tensor) and cells.ndim == 3:
        side = isqrt(cells.shape[1])
        if side > 1 and (extra := cells.shape[1] - side**2) <= extra_tokens:
            cells, channels_last = cells[:, extra:].unflatten(1, (side, side)), True
    if not isinstance(cells, Tensor) or cells.ndim != 4:
        raise ReelcapError(NO_PATCHES)
    if channels_last or cells.shape[2] != cells.shape[3]:
        cells = cells.permute(0, 3, 1, 2)
    if grid > (side := cells.shape[2]):
        raise ReelcapError(f"this encoder's last layer is {side} × {side}, so --grid is at most {side}, not {grid}")
    return F.adaptive_avg_pool2d(cells, grid).flatten(2).mT
