"""Generating one sentence for each row of a state, greedily or by sampling."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from reelcap.models.batch import Sentences
from reelcap.models.decoding import Decoder
from reelcap.models.layers.kernels import fused

# Chooses each row's next token from its log-probabilities, the numbers of the rows that are left, and the time step.
Sampler = Callable[[Tensor, Tensor, int], Tensor]


def greedy(log_probs: Tensor, rows: Tensor, time: int) -> Tensor:
    return log_probs.argmax(1)


def multinomial(log_probs: Tensor, rows: Tensor, time: int) -> Tensor:
    return _draw(log_probs, 1 - torch.rand(len(log_probs), 1, device=log_probs.device))


def stratified(count: int, temperature: float, max_tokens: int, device: torch.device) -> Sampler:
    """Make a sampler for `count` rows of each example in turn. Its numbers are fixed, so no example affects another.

    At each step one of an example's numbers falls in each of `count` equal spans, which covers its distribution evenly.
    """
    generator = torch.Generator().manual_seed(0)
    spans, within = torch.rand(2, max_tokens, count, generator=generator)
    levels = ((spans.argsort(1) + 1 - within) / count).clamp(min=1e-9).to(device)
    return lambda log_probs, rows, time: _draw(
        (log_probs / temperature).log_softmax(1), levels[time, rows % count, None]
    )


@fused("draw")
def _draw(log_probs: Tensor, levels: Tensor) -> Tensor:
    """By the inverse distribution function: one random number a row, where torch.multinomial takes one a word.

    A level in (0, 1] never falls on a token of probability zero.
    """
    cumulative = log_probs.exp().cumsum(1)
    return torch.searchsorted(cumulative, levels * cumulative[:, -1:]).squeeze(1).clamp(max=cumulative.shape[1] - 1)


@torch.no_grad()
def unroll(
    decoder: Decoder, encoded: Any, state: Any, examples: Tensor, max_tokens: int, sampler: Sampler
) -> Sentences:
    """Decode from the state that was started for `examples`. Finished rows leave the batch."""
    end, rows = decoder.vocabulary.end, torch.arange(len(examples), device=examples.device)
    written = rows.new_zeros(max_tokens, len(rows))
    tokens = torch.full_like(rows, decoder.vocabulary.start)
    for time in range(max_tokens):
        log_probs, state = decoder.step(encoded, state, tokens)
        tokens = sampler(log_probs, rows, time)
        written[time].index_copy_(0, rows, tokens)
        if len(going := (tokens != end).nonzero().squeeze(1)) < len(rows):
            if not len(going):
                break
            rows, tokens, state = rows[going], tokens[going], decoder.reorder(state, going)
    ends = written[: time + 1].T.eq(end)
    is_token = ends.cumsum(1) <= ends  # no end came before
    return Sentences(written[: time + 1].T * is_token, is_token.sum(1))
