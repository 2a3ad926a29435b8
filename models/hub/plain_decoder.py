"""Scoring and generating by the model's own forward pass, one sentence at a time.

This is for an architecture that cannot share a prefix exactly, such as one with recurrent layers.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from reelcap.models.batch import Completions
from reelcap.models.hub.chat import PER_TOKEN, Inputs
from reelcap.models.hub.visual_tokens import encoder_outputs, placeholders


class _Row(NamedTuple):
    example: int
    cache: Any = None
    position: Tensor | None = None  # of its last token


def prompt_positions(network: Any, inputs: Inputs) -> Tensor:
    """[1, tokens], or [axes, 1, tokens] as in Qwen-VL. transformers has no public way to ask."""
    return network._prepare_position_ids_for_generation(inputs["input_ids"], dict(inputs))


class PlainDecoder:
    def __init__(self, network: Any) -> None:
        self.network = network
        self._placeholders = placeholders(network)

    def prefill(self, clips: Sequence[Inputs]) -> Sequence[Inputs]:
        return clips

    def log_probs(self, clips: Sequence[Inputs], completions: Completions) -> Tensor:
        sentences, examples, _ = completions
        rows = []
        for tokens, length, example in zip(
            sentences.tokens, sentences.lengths.tolist(), examples.tolist(), strict=True
        ):
            clip = clips[example]
            inputs = clip | {name: F.pad(clip[name], (0, length - 1)) for name in PER_TOKEN if name in clip}
            inputs["input_ids"] = torch.cat([clip["input_ids"], self._as_text(tokens[None, : length - 1])], 1)
            logits = self._forward(inputs, use_cache=False, logits_to_keep=length).logits[0, -length:]
            picked = logits.log_softmax(1, dtype=torch.float32).gather(1, tokens[:length, None]).squeeze(1)
            rows.append(F.pad(picked, (0, len(tokens) - length)))
        return torch.stack(rows)

    def start(self, clips: Sequence[Inputs], examples: Tensor) -> list[_Row]:
        return list(map(_Row, examples.tolist()))

    def step(self, clips: Sequence[Inputs], state: list[_Row], tokens: Tensor) -> tuple[Tensor, list[_Row]]:
        logits, rows = [], []
        for (example, cache, position), token in zip(state, self._as_text(tokens), strict=True):
            if position is None:
                output = self._forward(clips[example], use_cache=True, logits_to_keep=1)
                position = prompt_positions(self.network, clips[example])[..., -1:]
            else:
                position = position + 1
                output = self.network(input_ids=token.view(1, 1), position_ids=position, cache=cache, use_cache=True)
            logits.append(output.logits[0, -1])
            rows.append(_Row(example, output.cache, position))
        return torch.stack(logits).log_softmax(1, dtype=torch.float32), rows

    def reorder(self, state: list[_Row], rows: Tensor) -> list[_Row]:
        """A cache is updated in place, so a repeated row gets a copy."""
        numbers = rows.tolist()
        return [deepcopy(state[row]) if row in numbers[:at] else state[row] for at, row in enumerate(numbers)]

    def _as_text(self, tokens: Tensor) -> Tensor:
        """A sampled placeholder is read as token 0, or the model would look for a picture to put there."""
        return tokens.masked_fill(torch.isin(tokens, tokens.new_tensor(self._placeholders)), 0)

    def _forward(self, inputs: Inputs, **options: Any) -> Any:
        if visual := encoder_outputs([inputs], self.network.get_input_embeddings().weight.dtype):
            options |= {"mm_encoder_outputs": visual} | {name: inputs[name] for name in PER_TOKEN if name in inputs}
        else:
            options |= inputs
        return self.network(**options, position_ids=prompt_positions(self.network, inputs))
