"""Turning a batch into sentences: by beam search, or by choosing among samples; with one model or several."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from reelcap.base.errors import ReelcapError
from reelcap.base.text.tokenizer import END
from reelcap.inference.model_folder import Model
from reelcap.models.captioner.base import Captioner, Memory, Sentences, Visuals
from reelcap.models.decoding.beam import DecodeConfig, Hypothesis, beam_search
from reelcap.models.decoding.ensemble import Ensemble, joined
from reelcap.models.decoding.sampling import sample_evenly
from reelcap.models.precision import autocast

_SAMPLED_ROWS = 512  # at once


@dataclass(frozen=True)
class Candidate:
    """One of a clip's best captions. `tokens` gives each token's probability after those before it."""

    caption: str
    score: float  # what beam search ranks by
    tokens: list[tuple[str, float]]


@torch.no_grad()
def write(model: Model, visuals: Visuals, decode: DecodeConfig | None = None) -> list[str]:
    """One caption for each clip."""
    decode = decode or model.card.decode
    with autocast(decode.precision, model.network.device):
        if decode.samples:
            return _choose_among_samples(model, visuals, decode)
        return [
            model.tokenizer.decode(best.tokens) for (best,) in _search(model, *_as_one(model, visuals), visuals, decode)
        ]


@torch.no_grad()
def candidates(model: Model, visuals: Visuals, decode: DecodeConfig, best: int) -> list[list[Candidate]]:
    """Up to `best` sentences of beam search for each clip, best first."""
    tokenizer, device = model.tokenizer, model.network.device
    with autocast(decode.precision, device):
        captioner, memory = _as_one(model, visuals)
        found = beam_search(captioner, memory, decode, model.card.decode_tokens, best)
        rows = [(clip, hypothesis) for clip, hypotheses in enumerate(found) for hypothesis in hypotheses]
        state = captioner.start(memory, torch.tensor([clip for clip, _ in rows], device=device))
        log_probs = captioner.score(memory, state, Sentences.pad([own.tokens for _, own in rows], device))
    listed: list[list[Candidate]] = [[] for _ in found]
    for (clip, hypothesis), chances in zip(rows, log_probs.exp().tolist(), strict=True):
        tokens = list(zip(map(tokenizer.piece, hypothesis.tokens), chances, strict=False))
        listed[clip].append(Candidate(tokenizer.decode(hypothesis.tokens), hypothesis.score, tokens))
    return listed


def _as_one(model: Model, visuals: Visuals) -> tuple[Captioner, Memory]:
    if not model.others:
        return model.network.eval().captioner, model.network.encode(visuals)
    if any(other.tokenizer.pieces() != model.tokenizer.pieces() for other in model.others):
        raise ReelcapError(
            "the ensemble's models have different vocabularies, so they can share no beam: add --samples"
        )
    networks = [member.network.eval() for member in (model, *model.others)]
    return Ensemble([own.captioner for own in networks]), joined([own.encode(visuals) for own in networks])


def _search(
    model: Model, captioner: Captioner, memory: Memory, visuals: Visuals, decode: DecodeConfig, best: int = 1
) -> list[list[Hypothesis]]:
    found = beam_search(captioner, memory, decode, model.card.decode_tokens, best)
    # A long sentence whose translation was cut off is searched again, with room for it.
    for row, length in enumerate(visuals.source.sentences.lengths.tolist() if visuals.source else []):
        if found[row][0].tokens[-1] != END and (room := 2 * length + 16) > model.card.decode_tokens:
            own = {name: tensor[row : row + 1] for name, tensor in memory.items()}
            (found[row],) = beam_search(captioner, own, decode, room, best)
    return found


def _choose_among_samples(model: Model, visuals: Visuals, decode: DecodeConfig) -> list[str]:
    """Each model of an ensemble draws its own samples, so their vocabularies may differ."""
    from reelcap.eval.metrics.minimum_risk import choose  # it loads compiled code

    frequencies, drawn = model.frequencies, [_draw(member, visuals, decode) for member in (model, *model.others)]
    chosen = []
    for members in zip(*drawn, strict=True):
        samples = [text for own, _ in members for text, _ in own]
        ended = [text for own, searched in members for text, has_end in (*searched, *own) if has_end]
        chosen.append(choose(samples, ended or samples, frequencies, model.card.tokenize_as))
    return chosen


_Written = Sequence[tuple[str, bool]]  # sentences, and whether each has ended


def _draw(model: Model, visuals: Visuals, decode: DecodeConfig) -> list[tuple[_Written, _Written]]:
    """For each clip, its samples and the sentences of its beam."""
    captioner, memory = model.network.eval().captioner, model.network.encode(visuals)
    searched = _search(model, captioner, memory, visuals, decode, decode.beam)
    clips, rows = torch.arange(len(searched), device=model.network.device), list[list[int]]()
    for some in clips.split(max(1, _SAMPLED_ROWS // decode.samples)):
        rows += sample_evenly(
            captioner, memory, some, decode.samples, decode.temperature, model.card.decode_tokens
        ).lists()

    def written(sentences: Sequence[list[int]]) -> _Written:
        return [(model.tokenizer.decode(tokens), tokens[-1] == END) for tokens in sentences]

    return [
        (written(rows[at * decode.samples : (at + 1) * decode.samples]), written([one.tokens for one in beam]))
        for at, beam in enumerate(searched)
    ]
