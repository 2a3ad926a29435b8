"""Teacher forcing with next to no work on padding."""

import torch
from torch import Tensor

from reelcap.models.batch import Sentences

# A CPU's bf16 kernels are generated for each new shape, at a millisecond each, so row counts are kept few.
ROW_MULTIPLE = 8


class Packing:
    """The tokens of a batch, laid out by time step with the longest sentence first.

    Step t owns the next `sizes[t]` tokens, which belong to the sentences `order[: sizes[t]]`. The last few of those
    may have ended; `pad` zeroes what was computed for them.
    """

    def __init__(self, sentences: Sentences, start: int) -> None:
        self.mask = sentences.mask()
        self.order = sentences.lengths.argsort(descending=True, stable=True)
        multiple = ROW_MULTIPLE if torch.is_autocast_enabled("cpu") else 1
        rounded = (self.mask.sum(0) + multiple - 1) // multiple * multiple
        running = torch.arange(len(self.order), device=rounded.device) < rounded[:, None]
        self.times, ranks = running.nonzero(as_tuple=True)
        self.rows = self.order[ranks]
        self.sizes: list[int] = [size for size in running.sum(1).tolist() if size]
        self.targets = sentences.tokens[self.rows, self.times]
        self.previous = torch.where(self.times > 0, sentences.tokens[self.rows, self.times - 1], start)

    def pack(self, padded: Tensor) -> Tensor:
        """[rows, time, ...] to [tokens, ...]."""
        return padded[self.rows, self.times]

    def pad(self, packed: Tensor) -> Tensor:
        """[tokens, ...] to [rows, time, ...], with zeros at padding."""
        padded = packed.new_zeros(*self.mask.shape, *packed.shape[1:]).index_put((self.rows, self.times), packed)
        return padded * self.mask.view(*self.mask.shape, *[1] * (packed.ndim - 1))
