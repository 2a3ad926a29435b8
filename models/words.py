"""The two ends of a decoder: from tokens to vectors, and from vectors to a distribution over tokens."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.models.interface import Vocabulary

# Low enough for a probability of exactly zero, yet finite, so that no gradient becomes NaN.
BANNED_LOGIT = -1e4
# An LSTM's outputs lie within ±1, so at a gain of 1 the matrix takes thousands of steps to grow to confident logits.
OUTPUT_GAIN = 3.0
_CACHED_VALUES = 1 << 16  # this many fp32 values, and their copies, stay in a core's cache


class WordLayer(nn.Module):
    """The embedding and the output layer, which may share their matrix."""

    ban: Tensor

    def __init__(self, vocabulary: Vocabulary, width: int, tied: bool, gain: float = OUTPUT_GAIN) -> None:
        super().__init__()
        self.scale, self.gain = width**0.5, gain
        self.embedding = nn.Parameter(torch.randn(vocabulary.size, width) / self.scale)
        self.projection = None if tied else nn.Parameter(torch.randn(vocabulary.size, width) / self.scale)
        self.bias = nn.Parameter(torch.zeros(vocabulary.size))
        ban = torch.zeros(vocabulary.size)
        ban[list(vocabulary.banned)] = BANNED_LOGIT
        self.register_buffer("ban", ban, persistent=False)

    def embed(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.embedding) * self.scale

    def expect(self, log_probs: Tensor) -> Tensor:
        """The expected embedding under a distribution over words."""
        return (log_probs.exp() @ self.embedding) * self.scale

    def forward(self, hidden: Tensor) -> Tensor:
        """fp32 log-probabilities of the next word."""
        return F.linear(self.gain * hidden, *self._output()).log_softmax(-1, dtype=torch.float32)

    def log_probs_of(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        """`pick(self(hidden), tokens)`, in a third of the time and memory."""
        return _PickedLogProbs.apply(self.gain * hidden, *self._output(), tokens)

    def _output(self) -> tuple[Tensor, Tensor]:
        return self.embedding if self.projection is None else self.projection, self.bias + self.ban


def pick(log_probs: Tensor, tokens: Tensor) -> Tensor:
    """[rows, vocabulary] and [rows] to each row's value for its token."""
    return log_probs.gather(1, tokens[:, None]).squeeze(1)


class _PickedLogProbs(torch.autograd.Function):
    """Overwrites the logits with their own gradient, so no second [rows, vocabulary] tensor is ever made."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, matrix: Tensor, bias: Tensor, tokens: Tensor) -> Tensor:
        logits = F.linear(hidden, matrix, bias)
        rows = max(1, len(logits) if logits.is_cuda else _CACHED_VALUES // len(bias))
        picked = []
        for block, wanted in zip(logits.split(rows), tokens.split(rows), strict=True):
            log_probs = block.log_softmax(1, dtype=torch.float32)
            picked.append(pick(log_probs, wanted))
            block.copy_(log_probs.exp_().scatter_(1, wanted[:, None], picked[-1].expm1()[:, None]))
        context.save_for_backward(hidden, matrix, logits)
        return torch.cat(picked)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        hidden, matrix, excess = context.saved_tensors  # each probability, less one for the wanted token
        factor, kind = -gradient[:, None], excess.dtype
        return (
            (excess @ matrix.to(kind)) * factor,
            excess.T @ (hidden * factor).to(kind),
            (factor.T.to(kind) @ excess).squeeze(0),
            None,
        )
