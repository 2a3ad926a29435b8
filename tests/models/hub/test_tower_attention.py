from types import SimpleNamespace

import torch
from torch.nn import functional as F

from reelcap.models.hub.tower_attention import _attention


def test_it_equals_torchs_attention_within_bf16s_rounding():
    torch.manual_seed(0)
    states = [torch.randn(2, 256, 3, 16).bfloat16().transpose(1, 2) for _ in range(3)]
    ours, _ = _attention(SimpleNamespace(is_causal=False), *states, None, scaling=0.4)
    exact = F.scaled_dot_product_attention(*(one.float() for one in states), scale=0.4).transpose(1, 2)
    torch.testing.assert_close(ours.float(), exact, atol=0.04, rtol=0.02)
