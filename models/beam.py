"""Beam search over a batch of clips.

At each step a clip's live sentences are extended by every token. Extensions that end, and are among the `width` best,
are finished; the `width` best that do not end stay live, and count as finished at the length limit. Finished sentences
are ranked by log-probability / length ** length_penalty.
"""

from dataclasses import dataclass
from typing import Self

import torch
from pydantic import Field
from torch import Tensor

from reelcap.errors import ReelcapError
from reelcap.models.interface import Captioner, Memory
from reelcap.settings import Settings

MAX_BEAM = 256


class DecodeConfig(Settings):
    beam: int = Field(5, ge=1, le=MAX_BEAM)
    length_penalty: float = Field(0.0, ge=0, le=4)

    def with_beam(self, beam: int | None) -> Self:
        if beam is not None and not 1 <= beam <= MAX_BEAM:
            raise ReelcapError(f"--beam is between 1 and {MAX_BEAM}, not {beam}")
        return self.model_copy(update={"beam": beam or self.beam})


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    score: float


@torch.no_grad()
def beam_search(
    model: Captioner, memory: Memory, config: DecodeConfig, max_tokens: int, best: int = 1
) -> list[list[Hypothesis]]:
    """The `best` sentences of each clip, best first. A clip leaves the batch once nothing live can beat them."""
    any_rows, vocabulary = next(iter(memory.values())), model.vocabulary
    clips = torch.arange(len(any_rows), device=any_rows.device)
    finished: list[list[Hypothesis]] = [[] for _ in clips]
    state = model.start(memory, clips)
    totals = torch.zeros(len(clips), 1, device=clips.device)  # [live clips, beams]
    prefixes = torch.full((len(clips), 1), vocabulary.start, device=clips.device)  # [live clips × beams, time]
    for length in range(1, max_tokens + 1):
        log_probs, state = model.step(memory, state, prefixes[:, -1])
        log_probs[:, list(vocabulary.banned)] = -torch.inf
        totals, parents, tokens = _best_extensions(totals, log_probs, 2 * config.beam)
        ends = tokens == vocabulary.end
        live = ends.int().argsort(dim=1, stable=True)[:, : config.beam]
        done = ends & (torch.arange(ends.shape[1], device=ends.device) < config.beam)
        if length == max_tokens:
            done |= ~ends & torch.zeros_like(ends).scatter(1, live, True)

        row, column = (done & totals.isfinite()).nonzero(as_tuple=True)
        sentences = torch.cat([prefixes[parents[row, column], 1:], tokens[row, column, None]], 1)
        scores = totals[row, column] / length**config.length_penalty
        for clip, sentence, score in zip(clips[row].tolist(), sentences.tolist(), scores.tolist(), strict=True):
            finished[clip] = sorted([*finished[clip], Hypothesis(sentence, score)], key=lambda h: -h.score)[:best]

        totals = totals.masked_fill(ends, -torch.inf).gather(1, live)
        to_beat = [finished[clip][-1].score if len(finished[clip]) == best else -torch.inf for clip in clips.tolist()]
        going = totals[:, 0] / max_tokens**config.length_penalty > totals.new_tensor(to_beat)
        if length == max_tokens or not going.any():
            break
        clips, totals = clips[going], totals[going]
        parents, tokens = parents.gather(1, live)[going].flatten(), tokens.gather(1, live)[going].flatten()
        prefixes, state = torch.cat([prefixes[parents], tokens[:, None]], 1), model.reorder(state, parents)
    return finished


def _best_extensions(totals: Tensor, log_probs: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each clip, its best extensions in order: their totals, the rows they extend, and their tokens."""
    (clips, beams), size = totals.shape, log_probs.shape[1]
    extended = (totals.reshape(-1, 1) + log_probs).view(clips, beams * size)
    totals, places = extended.topk(min(count, beams * size))
    first_rows = torch.arange(clips, device=places.device)[:, None] * beams
    return totals, first_rows + places // size, places % size
