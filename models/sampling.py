"""Writing one sentence for each row of a state, greedily or by sampling."""

from collections.abc import Callable

import torch
from torch import Tensor

from reelcap.models import cuda_tuning
from reelcap.models.interface import Captioner, Memory, Sentences, State
from reelcap.models.kernels import distributions, fused


def greedy(model: Captioner, memory: Memory, state: State, max_tokens: int) -> Sentences:
    return _unroll(model, memory, state, max_tokens, lambda log_probs: log_probs.argmax(1))


def sample(model: Captioner, memory: Memory, state: State, max_tokens: int) -> Sentences:
    def choose(log_probs: Tensor) -> Tensor:
        return _draw(log_probs, 1 - torch.rand(len(log_probs), 1, device=log_probs.device))

    return _unroll(model, memory, state, max_tokens, choose)


@fused(distributions.draw)
def _draw(log_probs: Tensor, levels: Tensor) -> Tensor:
    """By the inverse distribution function: one random number a row, where torch.multinomial takes one a word.

    A level in (0, 1] never falls on a token of probability zero.
    """
    cumulative = log_probs.exp().cumsum(1)
    return torch.searchsorted(cumulative, levels * cumulative[:, -1:]).squeeze(1).clamp(max=cumulative.shape[1] - 1)


@torch.no_grad()
def _unroll(
    model: Captioner, memory: Memory, state: State, max_tokens: int, choose: Callable[[Tensor], Tensor]
) -> Sentences:
    """Finished sentences leave the batch, unless `cuda_tuning` is on."""
    any_rows, end = next(iter(state.values())), model.vocabulary.end
    step, shrinks = cuda_tuning.decoding_step(any_rows.device), not cuda_tuning.is_on(any_rows.device)
    rows = torch.arange(len(any_rows), device=any_rows.device)
    written = rows.new_zeros(max_tokens, len(rows))
    tokens = torch.full_like(rows, model.vocabulary.start)
    for time in range(max_tokens):
        log_probs, state = step(model, memory, state, tokens)
        tokens = choose(log_probs)
        written[time].index_copy_(0, rows, tokens)
        if shrinks and len(going := (tokens != end).nonzero().squeeze(1)) < len(rows):
            if not len(going):
                break
            rows, tokens, state = rows[going], tokens[going], model.reorder(state, going)
    ends = written[: time + 1].T.eq(end)
    is_token = ends.cumsum(1) <= ends  # no end came before
    return Sentences(written[: time + 1].T * is_token, is_token.sum(1))
