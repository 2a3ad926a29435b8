"""The log-probabilities of given tokens, without ever holding the logits of more than a few."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

_CHUNK_ON_CPU, _CHUNK_ON_GPU = 128, 1024  # tokens


def log_softmax(head: nn.Module, hidden: Tensor) -> Tensor:
    return head(hidden).log_softmax(1, dtype=torch.float32)


def token_log_probs(head: nn.Linear, hidden: Tensor, tokens: Tensor) -> Tensor:
    """Score tokens [N] after the states `hidden` [N, width]."""
    size = _CHUNK_ON_CPU if hidden.is_cpu else _CHUNK_ON_GPU
    chunks = zip(hidden.split(size), tokens.split(size), strict=True)
    if hidden.requires_grad and not head.weight.requires_grad:
        return torch.cat([_FrozenHead.apply(head, *chunk) for chunk in chunks])
    return torch.cat([checkpoint(_pick, head, *chunk, use_reentrant=False) for chunk in chunks])


def _pick(head: nn.Module, hidden: Tensor, tokens: Tensor) -> Tensor:
    return log_softmax(head, hidden).gather(1, tokens[:, None]).squeeze(1)


class _FrozenHead(torch.autograd.Function):
    """Each score's gradient is computed along with it, so the logits need not be computed again."""

    @staticmethod
    def forward(ctx: Any, head: nn.Linear, hidden: Tensor, tokens: Tensor) -> Tensor:
        log_probs = log_softmax(head, hidden)
        picked = log_probs.gather(1, tokens[:, None])
        errors = log_probs.exp_().scatter_(1, tokens[:, None], picked.expm1())
        ctx.save_for_backward((errors.to(head.weight.dtype) @ head.weight).to(hidden.dtype))
        return picked.squeeze(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        return None, -gradient[:, None] * ctx.saved_tensors[0], None
