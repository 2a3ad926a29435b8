"""Writing one sentence for each row of a state, greedily or by sampling."""

from collections.abc import Callable

import torch
from torch import Tensor

from reelcap.models import cuda_tuning
from reelcap.models.captioner.base import Captioner, Memory, Sentences, State
from reelcap.models.layers.kernels import distributions, fused


def greedy(model: Captioner, memory: Memory, state: State, max_tokens: int) -> Sentences:
    return _unroll(model, memory, state, max_tokens, lambda log_probs, *_: log_probs.argmax(1))


def sample(model: Captioner, memory: Memory, state: State, max_tokens: int) -> Sentences:
    def choose(log_probs: Tensor, *_: object) -> Tensor:
        return _draw(log_probs, 1 - torch.rand(len(log_probs), 1, device=log_probs.device))

    return _unroll(model, memory, state, max_tokens, choose)


def sample_evenly(
    model: Captioner, memory: Memory, clips: Tensor, count: int, temperature: float, max_tokens: int
) -> Sentences:
    """`count` sentences for each clip in turn, by fixed random numbers, so that they depend on the clip alone.

    At each step one of a clip's numbers falls in each of `count` equal spans, which covers its distribution evenly.
    """
    generator = torch.Generator().manual_seed(0)
    spans, within = torch.rand(2, max_tokens, count, generator=generator)
    levels = ((spans.argsort(1) + 1 - within) / count).clamp(min=1e-9).to(clips.device)

    def choose(log_probs: Tensor, rows: Tensor, time: int) -> Tensor:
        return _draw((log_probs / temperature).log_softmax(1), levels[time, rows % count, None])

    return _unroll(model, memory, model.start(memory, clips.repeat_interleave(count)), max_tokens, choose)


@fused(distributions.draw)
def _draw(log_probs: Tensor, levels: Tensor) -> Tensor:
    """By the inverse distribution function: one random number a row, where torch.multinomial takes one a word.

    A level in (0, 1] never falls on a token of probability zero.
    """
    cumulative = log_probs.exp().cumsum(1)
    return torch.searchsorted(cumulative, levels * cumulative[:, -1:]).squeeze(1).clamp(max=cumulative.shape[1] - 1)


@torch.no_grad()
def _unroll(
    model: Captioner, memory: Memory, state: State, max_tokens: int, choose: Callable[[Tensor, Tensor, int], Tensor]
) -> Sentences:
    """`choose` is also told the rows and the time. Finished rows leave the batch, unless `cuda_tuning` is on."""
    any_rows, end = next(iter(state.values())), model.vocabulary.end
    step, shrinks = cuda_tuning.decoding_step(model, any_rows.device), not cuda_tuning.is_on(any_rows.device)
    rows = torch.arange(len(any_rows), device=any_rows.device)
    written = rows.new_zeros(max_tokens, len(rows))
    tokens = torch.full_like(rows, model.vocabulary.start)
    for time in range(max_tokens):
        log_probs, state = step(model, memory, state, tokens)
        tokens = choose(log_probs, rows, time)
        written[time].index_copy_(0, rows, tokens)
        if shrinks and len(going := (tokens != end).nonzero().squeeze(1)) < len(rows):
            if not len(going):
                break
            rows, tokens, state = rows[going], tokens[going], model.reorder(state, going)
    ends = written[: time + 1].T.eq(end)
    is_token = ends.cumsum(1) <= ends  # no end came before
    return Sentences(written[: time + 1].T * is_token, is_token.sum(1))
