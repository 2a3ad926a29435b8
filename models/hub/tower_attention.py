"""Attention for a frozen vision tower on a CPU, where torch's fused kernel makes no use of bf16 instructions."""

from typing import Any

import torch
from torch import Tensor, nn

ATTENTION = "reelcap_tower"
_FEWEST_SCORES, _MOST_SCORES = 1 << 16, 1 << 22  # of one head: enough to be worth a call, few enough to stay cached


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Take one head at a time with plain products, which is twice as fast."""
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    is_plain = attention_mask is None and key.shape == query.shape and not getattr(module, "is_causal", True)
    is_faster = query.is_cpu and query.dtype is torch.bfloat16 and _FEWEST_SCORES <= key.shape[2] ** 2 <= _MOST_SCORES
    if query.requires_grad or not (is_plain and is_faster):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    scaled = query * (options.get("scaling") or query.shape[3] ** -0.5)
    heads = zip(*(states.flatten(0, 1).contiguous() for states in (scaled, key, value)), strict=True)
    output = torch.stack([(queries @ keys.T).softmax(1) @ values for queries, keys, values in heads])
    return output.view(query.shape).transpose(1, 2).contiguous(), None


def install(network: Any) -> None:
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import sdpa_mask

    tower = network.get_encoder(modality="image")
    if tower is not network and tower.config._attn_implementation == "sdpa":
        AttentionInterface.register(ATTENTION, _attention)
        AttentionMaskInterface.register(ATTENTION, sdpa_mask)
        tower.set_attn_implementation(ATTENTION)
