"""X-Linear attention (Pan et al. 2020), as XLSNet uses it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.models.layers.kernels import fused

CELU_ALPHA = 1.3


class _Projections(nn.Module):
    """Two maps CELU(GroupNorm(W u + b)) of one input, from [..., width] to [..., heads, width / heads] each."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 2 * width)
        self.heads = heads
        self.gain = nn.Parameter(torch.ones(2 * width))  # vectors, which weight decay leaves alone
        self.shift = nn.Parameter(torch.zeros(2 * width))

    def forward(self, values: Tensor) -> tuple[Tensor, ...]:
        maps = _normed_celu(self.linear(values.flatten(0, -2)), self.gain, self.shift, self.heads, CELU_ALPHA)
        return maps if values.ndim == 2 else tuple(part.unflatten(0, values.shape[:-1]) for part in maps)


class XLinear(nn.Module):
    """One query attends to items, both across items and across channels. `items` gives K and V2, once for a clip."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        head = width // heads
        self.query, self.items = _Projections(width, heads), _Projections(width, heads)
        self.bilinear = nn.Linear(head, head // 2)  # W_b
        self.spatial = nn.Linear(head // 2, 1)  # w_s
        self.channel = nn.Linear(head // 2, head)  # W_c

    def forward(self, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, clips: Tensor) -> Tensor:
        """query [rows, width] and each row's clip, keys and values [clips, items, heads, ...], mask [clips, items]."""
        asked, own_value = self.query(query)
        joint = self.bilinear(_pair(asked, keys, clips))
        seen, mean = _pool(joint, values, self.spatial.weight, self.spatial.bias, mask, clips)
        return (own_value * seen * self.channel(mean).sigmoid()).flatten(1)

    def weights(self, query: Tensor, keys: Tensor, mask: Tensor, clips: Tensor) -> Tensor:
        """Those of `forward` across items, [rows, items], as the mean of the heads."""
        joint = self.bilinear(_pair(self.query(query)[0], keys, clips)).relu()
        return self.spatial(joint).squeeze(3).masked_fill(~mask[clips][:, :, None], -torch.inf).softmax(1).mean(2)


@fused("normed_celu")
def _normed_celu(sums: Tensor, gain: Tensor, shift: Tensor, heads: int, alpha: float) -> tuple[Tensor, ...]:
    groups = sums.float().unflatten(1, (2, heads, -1))
    normalised = torch.addcmul(shift, F.layer_norm(groups, groups.shape[3:]).flatten(1), gain)
    return F.celu(normalised, alpha).view_as(groups).unbind(1)


@fused("pair")
def _pair(asked: Tensor, keys: Tensor, clips: Tensor) -> Tensor:
    return asked[:, None] * keys.index_select(0, clips)


@fused("pool")
def _pool(
    sums: Tensor, values: Tensor, spatial: Tensor, bias: Tensor, mask: Tensor, clips: Tensor
) -> tuple[Tensor, Tensor]:
    """The values weighted across items, and the mean of the joint features."""
    joint, mask = sums.relu(), mask.index_select(0, clips)[:, :, None, None]
    weights = F.linear(joint, spatial, bias).float().masked_fill(~mask, -torch.inf).softmax(1)
    return (weights * values.index_select(0, clips)).sum(1), (joint * mask).sum(1) / mask.sum(1)
