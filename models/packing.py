"""Teacher forcing without work on padding."""

import torch
from torch import Tensor

from reelcap.models.interface import Sentences


class Packing:
    """The real tokens of a batch, laid out by time step with the longest sentence first.

    Step t owns the next `sizes[t]` tokens, which belong to the sentences `order[: sizes[t]]`.
    """

    def __init__(self, sentences: Sentences, start: int) -> None:
        self.mask = sentences.mask()
        self.order = sentences.lengths.argsort(descending=True, stable=True)
        running = self.mask[self.order].T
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
        return packed.new_zeros(*self.mask.shape, *packed.shape[1:]).index_put((self.rows, self.times), packed)
