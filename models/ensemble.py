"""Several policies with one vocabulary, as one whose next token has the mean of their probabilities."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from reelcap.models.batch import Completions
from reelcap.models.decoding import Decoder
from reelcap.models.policy import Policy


class Ensemble(Policy):
    """It is its own decoder. What it encodes, and its state, are lists with an entry for each member."""

    def __init__(self, members: Sequence[Policy]) -> None:
        nn.Module.__init__(self)
        self.members, self.processor = list(members), members[0].processor
        self.decoders, self.vocabulary = [member.decoder for member in members], members[0].decoder.vocabulary

    @property
    def device(self) -> torch.device:
        return self.members[0].device

    @property
    def decoder(self) -> Decoder:
        return self

    def encode(self, inputs: Any) -> list[Any]:
        return [member.encode(inputs) for member in self.members]

    def log_probs(self, encoded: list[Any], completions: Completions) -> Tensor:
        completions = completions._replace(state=None)
        scores = [member.log_probs(own, completions) for member, own in zip(self.members, encoded, strict=True)]
        return _log_mean(scores) * completions.sentences.mask()

    def start(self, encoded: list[Any], examples: Tensor) -> list[Any]:
        return [decoder.start(own, examples) for decoder, own in zip(self.decoders, encoded, strict=True)]

    def step(self, encoded: list[Any], state: list[Any], tokens: Tensor) -> tuple[Tensor, list[Any]]:
        steps = [one.step(own, before, tokens) for one, own, before in zip(self.decoders, encoded, state, strict=True)]
        return _log_mean([log_probs for log_probs, _ in steps]), [after for _, after in steps]

    def reorder(self, state: list[Any], rows: Tensor) -> list[Any]:
        return [decoder.reorder(own, rows) for decoder, own in zip(self.decoders, state, strict=True)]


def _log_mean(log_probs: list[Tensor]) -> Tensor:
    return torch.stack(log_probs).logsumexp(0) - math.log(len(log_probs))
