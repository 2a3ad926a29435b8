"""The two ends of a decoder: from tokens to vectors, and from vectors to a distribution over tokens."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.models.decoding import Vocabulary
from reelcap.models.layers.kernels import fused
from reelcap.models.layers.siblings import take
from reelcap.models.layers.stepwise import StepwiseProduct

# Low enough for a probability of exactly zero, yet finite, so that no gradient becomes NaN.
BANNED_LOGIT = -1e4
# An LSTM's outputs lie within ±1, so at a gain of 1 the matrix takes thousands of steps to grow to confident logits.
OUTPUT_GAIN = 3.0
_CACHED_VALUES = 1 << 17  # this many fp32 values stay in a core's cache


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

    def expect(self, probs: Tensor) -> Tensor:
        """The expected embedding under a distribution over words."""
        return (probs @ self.embedding) * self.scale

    def forward(self, hidden: Tensor, lift: Tensor | None = None) -> Tensor:
        """fp32 log-probabilities of the next word. `lift` is added to the logits."""
        logits = self._logits(hidden)
        return _log_softmax(logits if lift is None else logits.add_(lift))

    def mixed(self, first: Tensor, second: Tensor, share: float, partners: Tensor | None) -> tuple[Tensor, Tensor]:
        """For two hidden states, log(share · p1 + (1 − share) · p2[partners]) and p2."""
        mixture, probs = _mix(self._logits(first), self._logits(second), share, partners)
        if mixture.requires_grad:  # the logarithm's gradient at a banned token would be NaN
            return mixture.where(mixture > 0, 1).log().where(mixture > 0, BANNED_LOGIT), probs
        return mixture.log_(), probs

    def log_probs_of(self, hidden: Tensor, tokens: Tensor, lift: Tensor | None = None) -> Tensor:
        """`pick(self(hidden, lift), tokens)`; without a lift, in a third of the time and memory."""
        if lift is not None:
            return _softmax_and_pick(self._logits(hidden).add_(lift), tokens)[1]
        return _PickedLogProbs.apply(self.gain * hidden, *self._output(), tokens)

    def stepper(self, sizes: list[int]) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """For a decoder that reads its own distribution. Call the result at each step with its hidden states and
        tokens, for their log-probabilities and the expected embeddings of the rows that go on."""
        matrix, bias = self._output()
        logits = StepwiseProduct(bias.expand(sum(sizes), -1), matrix, sizes)
        nothing = bias.new_zeros(1, 1).expand(sum(sizes[1:]), self.embedding.shape[1])
        expected = StepwiseProduct(nothing, self.embedding.T, [*sizes[1:], 0])
        going = iter([*sizes[1:], 0])

        def step(hidden: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
            probs, picked = _softmax_and_pick(logits(self.gain * hidden), tokens)
            rows = next(going)
            return picked, expected(probs[:rows] if rows < len(probs) else probs) * self.scale

        return step

    def _logits(self, hidden: Tensor) -> Tensor:
        return F.linear(self.gain * hidden, *self._output())

    def _output(self) -> tuple[Tensor, Tensor]:
        return self.embedding if self.projection is None else self.projection, self.bias + self.ban


def pick(log_probs: Tensor, tokens: Tensor) -> Tensor:
    """[rows, vocabulary] and [rows] to each row's value for its token."""
    return log_probs.gather(1, tokens[:, None]).squeeze(1)


# On a CPU these three overwrite the logits.
@fused("log_softmax")
def _log_softmax(logits: Tensor) -> Tensor:
    return logits.log_softmax(1, dtype=torch.float32)


@fused("softmax_and_pick")
def _softmax_and_pick(logits: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    log_probs = logits.log_softmax(1, dtype=torch.float32)
    return log_probs.exp(), pick(log_probs, tokens)


@fused("mix")
def _mix(first: Tensor, second: Tensor, share: float, partners: Tensor | None) -> tuple[Tensor, Tensor]:
    first, second = (logits.softmax(1, dtype=torch.float32) for logits in (first, second))
    return take(second, partners).lerp(first, share), second


class _PickedLogProbs(torch.autograd.Function):
    """Overwrites the logits with their own gradient, so no second [rows, vocabulary] tensor is ever made."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, matrix: Tensor, bias: Tensor, tokens: Tensor) -> Tensor:
        logits = F.linear(hidden, matrix, bias)
        is_copied = logits.is_cpu and logits.dtype is not torch.float32
        rows = max(1, _CACHED_VALUES // len(bias) if is_copied else len(logits))
        picked = []
        for block, wanted in zip(logits.split(rows), tokens.split(rows), strict=True):
            probs, log_probs = _softmax_and_pick(block, wanted)
            probs.scatter_(1, wanted[:, None], log_probs.expm1()[:, None])
            if probs.data_ptr() != block.data_ptr():
                block.copy_(probs)
            picked.append(log_probs)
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
