"""Beam search over a batch of clips.

At each step a clip's live sentences are extended by every token. Extensions that end, and are among the `width` best,
are finished; the `width` best that do not end stay live, and count as finished at the length limit. Finished sentences
are ranked by log-probability / length ** length_penalty.
"""

from dataclasses import dataclass
from typing import Any, Self, get_args

import torch
from pydantic import Field
from torch import Tensor

from reelcap.base.errors import ReelcapError
from reelcap.base.settings import Settings
from reelcap.models.decoding import Decoder
from reelcap.models.layers.kernels import fused
from reelcap.models.precision import Precision

MAX_BEAM, MAX_SAMPLES = 256, 1024
_NOTHING = -1  # after a sentence's last token


class DecodeConfig(Settings):
    beam: int = Field(5, ge=1, le=MAX_BEAM, description="The beam width. 1 is greedy")
    length_penalty: float = Field(0.0, ge=0, le=4, description="The power of length that divides a score")
    samples: int = Field(0, ge=0, le=MAX_SAMPLES, description="Choose among this many samples and the beam")
    temperature: float = Field(0.8, ge=0.05, le=4, description="The temperature of those samples")
    unfamiliar_penalty: float = Field(0, ge=0, lt=1, description="With `samples`, the cost of an unfamiliar phrase")
    skip_broken: bool = Field(False, description="Pass over `broken` sentences in the beam and the samples")
    precision: Precision = Field("fp32", description="bf16 can be faster, but scores then depend on the hardware")

    def with_beam(self, beam: int | None) -> Self:
        if beam is not None and not 1 <= beam <= MAX_BEAM:
            raise ReelcapError(f"--beam is between 1 and {MAX_BEAM}, not {beam}")
        return self.model_copy(update={"beam": beam or self.beam})

    def with_samples(self, samples: int | None) -> Self:
        if samples is not None and not 0 <= samples <= MAX_SAMPLES:
            raise ReelcapError(f"--samples is between 1 and {MAX_SAMPLES}, or 0 for beam search alone, not {samples}")
        return self if samples is None else self.model_copy(update={"samples": samples})

    def with_precision(self, precision: str | None) -> Self:
        chosen = self.precision if precision is None else precision.lower()
        if chosen not in get_args(Precision):
            raise ReelcapError(f"--precision is one of {', '.join(get_args(Precision))}, not {precision}")
        return self.model_copy(update={"precision": chosen})


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    score: float


@torch.no_grad()
def beam_search(
    decoder: Decoder, encoded: Any, examples: Tensor, config: DecodeConfig, max_tokens: int, best: int = 1
) -> list[list[Hypothesis]]:
    """Find the `best` sentences for each entry of `examples`, best first.

    An example leaves the batch once nothing live can beat its sentences.
    """
    vocabulary, device, size = decoder.vocabulary, examples.device, decoder.vocabulary.size
    clips = torch.arange(len(examples), device=device)
    banned = torch.tensor(vocabulary.banned, dtype=torch.long, device=device)
    scores = torch.full((len(clips), best), -torch.inf, device=device)
    sentences = clips.new_full((len(clips), best, max_tokens), _NOTHING)
    state, tokens = decoder.start(encoded, examples), torch.full_like(clips, vocabulary.start)
    totals = torch.zeros(len(clips), 1, device=device)  # [live clips, beams]
    prefixes = clips.new_full((len(clips), max_tokens), _NOTHING)  # [live clips × beams, time]
    for length in range(1, max_tokens + 1):
        log_probs, state = decoder.step(encoded, state, tokens)
        beams, log_probs = totals.shape[1], log_probs.index_fill_(1, banned, -torch.inf)
        totals, places = _best_extensions(totals, log_probs, min(2 * config.beam, beams * size))
        parents, tokens = beams * torch.arange(len(clips), device=device)[:, None] + places // size, places % size
        extended, ends = prefixes[parents], tokens == vocabulary.end
        extended[:, :, length - 1] = tokens
        live = ends.int().argsort(dim=1, stable=True)[:, : config.beam]
        done = ends & (torch.arange(ends.shape[1], device=device) < config.beam)
        if length == max_tokens:
            done |= ~ends & torch.zeros_like(ends).scatter(1, live, True)

        finished = (totals / length**config.length_penalty).masked_fill(~done, -torch.inf)
        ranked, order = torch.cat([scores[clips], finished], 1).sort(dim=1, descending=True, stable=True)
        scores[clips] = ranked[:, :best]
        sentences[clips] = torch.cat([sentences[clips], extended], 1).take_along_dim(order[:, :best, None], 1)

        totals = totals.masked_fill(ends, -torch.inf).gather(1, live)
        parents, tokens = parents.gather(1, live), tokens.gather(1, live)
        prefixes = extended.take_along_dim(live[:, :, None], 1)
        going = totals[:, 0] / max_tokens**config.length_penalty > ranked[:, best - 1]
        if length == max_tokens or not len(going := going.nonzero().squeeze(1)):  # the one wait for a GPU
            break
        if len(going) < len(clips):
            clips, totals, parents, tokens, prefixes = (of[going] for of in (clips, totals, parents, tokens, prefixes))
        state, tokens, prefixes = decoder.reorder(state, parents.flatten()), tokens.flatten(), prefixes.flatten(0, 1)
    return [
        [
            Hypothesis([token for token in sentence if token != _NOTHING], score)
            for score, sentence in zip(*clip, strict=True)
            if score > -torch.inf
        ]
        for clip in zip(scores.tolist(), sentences.tolist(), strict=True)
    ]


@fused("best_extensions")
def _best_extensions(totals: Tensor, log_probs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each clip, its best extensions in order: their totals, and their places among its beams × tokens."""
    return (totals.reshape(-1, 1) + log_probs).view(len(totals), -1).topk(count)
