"""Where in a clip a model looks as it writes each token."""

import torch

from reelcap.inference.model_folder import Model
from reelcap.models.captioner.base import Sentences, Visuals

# A token as text, and the share of the attention that each frame had.
Glance = tuple[str, list[float]]


@torch.no_grad()
def follow_attention(model: Model, visuals: Visuals, captions: list[str]) -> list[list[Glance]]:
    """For each clip's caption. The lists are empty for a model that has no attention over frames."""
    captioner, device = model.network.eval().captioner, model.network.device
    written = [model.tokenizer.encode(caption, 4 * model.card.max_tokens) for caption in captions]
    memory, tokens = model.network.encode(visuals), Sentences.pad(written, device).tokens
    state = captioner.start(memory, torch.arange(len(captions), device=device))
    steps = []
    for last in [torch.full_like(tokens[:, 0], captioner.vocabulary.start), *tokens.T[:-1]]:
        before, (_, state) = state, captioner.step(memory, state, last)
        if (weights := captioner.looked_at(memory, before, state, last)) is None:
            return [[] for _ in captions]
        steps.append(weights.float().unflatten(1, (visuals.mask.shape[1], -1)).sum(2))  # a frame's regions together
    shares, frames = torch.stack(steps, 1).tolist(), visuals.mask.sum(1).tolist()
    return [
        [(model.tokenizer.piece(token), share[:count]) for token, share in zip(own[:-1], rows, strict=False)]
        for own, rows, count in zip(written, shares, frames, strict=True)
    ]
