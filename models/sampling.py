"""Writing one sentence for each row of a state, greedily or by sampling."""

from collections.abc import Callable

import torch
from torch import Tensor

from reelcap.models.interface import Captioner, Memory, Sentences, State


def greedy(model: Captioner, memory: Memory, state: State, max_tokens: int) -> Sentences:
    return _unroll(model, memory, state, max_tokens, lambda log_probs: log_probs.argmax(1))


def sample(model: Captioner, memory: Memory, state: State, max_tokens: int) -> Sentences:
    return _unroll(model, memory, state, max_tokens, _draw)


def _draw(log_probs: Tensor) -> Tensor:
    """By the inverse distribution function: one random number a row, where torch.multinomial takes one a word."""
    cumulative = log_probs.exp().cumsum(1)
    # A level in (0, total] never falls on a token of probability zero.
    levels = (1 - torch.rand(len(cumulative), 1, device=cumulative.device)) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, levels).squeeze(1).clamp(max=cumulative.shape[1] - 1)


@torch.no_grad()
def _unroll(
    model: Captioner, memory: Memory, state: State, max_tokens: int, choose: Callable[[Tensor], Tensor]
) -> Sentences:
    """Finished sentences leave the batch."""
    any_rows = next(iter(state.values()))
    rows = torch.arange(len(any_rows), device=any_rows.device)
    written = rows.new_zeros(len(rows), max_tokens)
    lengths = torch.zeros_like(rows)
    tokens = torch.full_like(rows, model.vocabulary.start)
    for time in range(max_tokens):
        log_probs, state = model.step(memory, state, tokens)
        tokens = choose(log_probs)
        written[rows, time] = tokens
        lengths[rows] = time + 1
        going = (tokens != model.vocabulary.end).nonzero().squeeze(1)
        if not len(going):
            break
        if len(going) < len(rows):
            rows, tokens, state = rows[going], tokens[going], model.reorder(state, going)
    return Sentences(written[:, : time + 1], lengths)
