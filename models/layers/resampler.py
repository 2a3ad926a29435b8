"""From any number of frames to a few tokens that a language model can read."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.models.layers.common import Dropout, log_mask, masked_mean, positions

HEADS = 4
LOGIT_GAIN = 0.3


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.query = nn.LayerNorm(width), nn.Linear(width, width)
        self.items, self.output = nn.Linear(width, 2 * width, bias=False), nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor, items: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        parts = self.query(self.norm(tokens)), *self.items(items).chunk(2, 2)
        query, keys, values = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in parts)
        logits = (query @ keys.mT).float() / query.shape[3] ** 0.5
        weights = (logits + log_mask(mask)[:, None, None]).softmax(3)
        tokens = tokens + self.output((weights.to(values.dtype) @ values).transpose(1, 2).flatten(2))
        return tokens + self.mix(tokens), weights.mean(1)


class Shortcuts(nn.Module):
    """From the mean frame straight to each word that is read, and to each token's logit. They start at zero.

    A language model is slow to learn to use a prefix, and these help a short run.
    """

    def __init__(self, width: int, embedding_width: int, tokens: int) -> None:
        super().__init__()
        self.words, self.logits = (
            nn.Parameter(torch.zeros(embedding_width, width)),
            nn.Parameter(torch.zeros(tokens, width)),
        )

    def forward(self, mean: Tensor) -> tuple[Tensor, Tensor]:
        return F.linear(mean, self.words).float(), F.linear(mean, self.logits).float() * LOGIT_GAIN


class Resampler(nn.Module):
    """Each token starts as its own map of the mean frame, then attends to the frames in their order."""

    scale: Tensor

    def __init__(
        self, input_width: int, width: int, tokens: int, layers: int, output_width: int, dropout: float
    ) -> None:
        super().__init__()
        self.dropout, self.frames = Dropout(dropout), nn.Linear(input_width, width)
        self.first = nn.Linear(width, tokens * width)
        self.queries = nn.Parameter(torch.randn(tokens, width) / 2)
        self.layers = nn.ModuleList(_Layer(width) for _ in range(layers))
        self.norm, self.output = nn.LayerNorm(width), nn.Linear(width, output_width)
        self.shortcuts: Shortcuts | None = None
        self.register_buffer("scale", torch.ones(()))  # the size of the language model's own embeddings

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The tokens [clips, tokens, width], the last layer's attention [clips, tokens, items], and the mean frame."""
        items = self.frames(self.dropout(features)).float()
        items = F.layer_norm(items, items.shape[2:])
        mean = F.layer_norm(masked_mean(items, mask), items.shape[2:])
        tokens = self.queries + self.first(mean).view(-1, *self.queries.shape)
        items = items + positions(items)
        for layer in self.layers:
            tokens, weights = layer(tokens, items, mask)
        return self.output(self.dropout(self.norm(tokens))).float() * self.scale, weights, mean
