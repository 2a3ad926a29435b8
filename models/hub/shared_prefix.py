"""Attention for many sentences that follow one clip, whose prefix is read once.

The prefix goes through the model's own forward pass, which knows its positions and masks, and each layer's keys and
values are kept. The sentences' tokens then go through the model as one row without padding. In attention they are laid
out by clip, and each sees its clip's prefix and the earlier tokens of its own sentence.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ATTENTION = "reelcap_shared_prefix"
_PLAIN_SCORES = 1 << 22
KeysAndValues = dict[int, tuple[Tensor, Tensor]]  # by layer, each [clips, heads, keys, head width]


@dataclass
class Continuation:
    """One pass over tokens [N] that follow cached keys. The grid has a row for each clip, and M slots in each."""

    cache: KeysAndValues
    length: int  # of the cached keys that are in use
    grid: Tensor  # [clips, M], the token in each slot; any token where a slot is empty
    slots: Tensor  # [N], where each token is in the flattened grid
    visible: Tensor  # [clips, M, length + M]
    distances: Tensor  # the same shape: how many tokens back each key lies
    in_place: bool  # whether the cache has room for the new keys, and should keep them
    _masks: dict[int | None, Tensor] = field(default_factory=dict)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
        query, key, value = (states[0].transpose(0, 1)[self.grid].transpose(1, 2) for states in (query, key, value))
        keys, values = (self._joined(old, new) for old, new in zip(self.cache[layer], (key, value), strict=True))
        if window not in self._masks:
            visible = self.visible & (self.distances < window) if window else self.visible
            mask = torch.zeros_like(visible, dtype=keys.dtype).masked_fill_(~visible, -torch.inf)[:, None]
            self._masks[window] = mask if mask.is_cpu else mask.repeat(1, 1, query.shape[1] // keys.shape[1], 1)
        output = _attend(query, keys, values, self._masks[window], scale)
        return output.transpose(1, 2).flatten(0, 1)[self.slots][None]

    def _joined(self, old: Tensor, new: Tensor) -> Tensor:
        if not self.in_place:
            return torch.cat([old, new], 2)
        old[:, :, self.length : self.length + new.shape[2]] = new
        return old[:, :, : self.length + new.shape[2]]


def _attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """On a CPU, plain products take half the time of the fused kernel, as long as the scores stay small.

    On a GPU the heads that share a key become one longer row of queries, for which `mask` must be repeated. Given both
    a mask and `enable_gqa`, some versions of torch have no fused kernel but cuDNN's.
    """
    if not query.is_cpu:
        joined = query.reshape(*keys.shape[:2], -1, query.shape[3])
        return F.scaled_dot_product_attention(joined, keys, values, mask, scale=scale).reshape(*query.shape[:3], -1)
    if query[..., 0].numel() * keys.shape[2] > _PLAIN_SCORES:
        return F.scaled_dot_product_attention(query, keys, values, mask, scale=scale, enable_gqa=True)
    grouped = (query * scale).reshape(*keys.shape[:2], -1, query.shape[3])  # the heads that share a key
    scores = (grouped @ keys.mT).view(*query.shape[:3], -1) + mask
    return (scores.softmax(3).view(*grouped.shape[:3], -1) @ values).view(*query.shape[:3], -1)


def lay_out(clips: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return a Continuation's `grid` and `slots`, given each token's clip among `count`."""
    columns = (F.one_hot(clips, count).cumsum(0) - 1).gather(1, clips[:, None]).squeeze(1)
    grid = clips.new_zeros(count, int(columns.max()) + 1)
    grid[clips, columns] = torch.arange(len(clips), device=clips.device)
    return grid, clips * grid.shape[1] + columns


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *,
    keep_keys: KeysAndValues | None = None,
    continuation: Continuation | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    layer: Any = module.layer_idx
    if continuation:
        return continuation.attend(layer, query, key, value, options["scaling"], options.get("sliding_window")), None
    if keep_keys is not None:
        keep_keys.setdefault(layer, (key, value))  # recomputing activations comes here again
        if mask is None and query.is_cpu and query.requires_grad:
            causal = query.new_full((query.shape[2],) * 2, -torch.inf).triu(1)
            return _attend(query, key, value, causal, options["scaling"]).transpose(1, 2), None
    return sdpa_attention_forward(module, query, key, value, mask, **options)


def install(language_model: Any) -> None:
    """Make a model's attention take `keep_keys` and `continuation`. Without them it is transformers' SDPA."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import sdpa_mask

    AttentionInterface.register(ATTENTION, _attention)
    AttentionMaskInterface.register(ATTENTION, sdpa_mask)
    language_model.set_attn_implementation(ATTENTION)
