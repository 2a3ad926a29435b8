"""Several models with one vocabulary, as one whose next token has the mean of their probabilities."""

import math
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from reelcap.models.captioner.base import Captioner, Memory, Sentences, State, Visuals


def joined(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """The members' memories, or states, as the ensemble's."""
    return {f"{number}:{name}": tensor for number, own in enumerate(parts) for name, tensor in own.items()}


class Ensemble(Captioner):
    compiles = False

    def __init__(self, members: Sequence[Captioner]) -> None:
        nn.Module.__init__(self)
        self.members, self.vocabulary = list(members), members[0].vocabulary

    def encode(self, visuals: Visuals) -> Memory:
        return joined([member.encode(visuals) for member in self.members])

    def start(self, memory: Memory, clips: Tensor) -> State:
        return joined([member.start(own, clips) for member, own in self._each(memory)])

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        steps = [member.step(*own, tokens) for member, *own in self._each(memory, state)]
        return self._mean([log_probs for log_probs, _ in steps]), joined([after for _, after in steps])

    def score(self, memory: Memory, state: State, sentences: Sentences) -> Tensor:
        scores = [member.score(*own, sentences) for member, *own in self._each(memory, state)]
        return self._mean(scores) * sentences.mask()

    def reorder(self, state: State, rows: Tensor) -> State:
        return joined([member.reorder(own, rows) for member, own in self._each(state)])

    def _each(self, *wholes: Mapping[str, Tensor]) -> Iterator[tuple]:
        for number, member in enumerate(self.members):
            mark = f"{number}:"
            own = ({k.removeprefix(mark): v for k, v in whole.items() if k.startswith(mark)} for whole in wholes)
            yield member, *own

    def _mean(self, log_probs: list[Tensor]) -> Tensor:
        return torch.stack(log_probs).logsumexp(0) - math.log(len(log_probs))
