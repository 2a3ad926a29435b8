"""X-Linear attention (Pan et al. 2020), as XLSNet uses it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CELU_ALPHA = 1.3


class _Projections(nn.Module):
    """Two maps CELU(GroupNorm(W u + b)) of one input, from [..., width] to [..., heads, width / heads] each."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 2 * width)
        self.groups = 2, heads, width // heads
        self.gain = nn.Parameter(torch.ones(2 * width))  # vectors, which weight decay leaves alone
        self.shift = nn.Parameter(torch.zeros(2 * width))

    def forward(self, values: Tensor) -> tuple[Tensor, ...]:
        groups = self.linear(values).float().unflatten(-1, self.groups)
        normalised = torch.addcmul(self.shift, F.layer_norm(groups, groups.shape[-1:]).flatten(-3), self.gain)
        return F.celu(normalised, CELU_ALPHA).unflatten(-1, self.groups).unbind(-3)


class XLinear(nn.Module):
    """One query attends to items, both across items and across channels. `items` gives K and V2, once for a clip."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        head = width // heads
        self.query, self.items = _Projections(width, heads), _Projections(width, heads)
        self.bilinear = nn.Linear(head, head // 2)  # W_b
        self.spatial = nn.Linear(head // 2, 1)  # w_s
        self.channel = nn.Linear(head // 2, head)  # W_c

    def forward(self, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """query [rows, width], keys and values [rows, items, heads, width / heads], mask [rows, items]."""
        asked, own_value = self.query(query)
        mask = mask[:, :, None, None]
        joint = self.bilinear(asked[:, None] * keys).relu()
        weights = self.spatial(joint).float().masked_fill(~mask, -torch.inf).softmax(1)
        gate = self.channel((joint * mask).sum(1) / mask.sum(1)).sigmoid()
        return (own_value * (weights * values).sum(1) * gate).flatten(1)
