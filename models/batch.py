"""The tensors that pass between a processor, a policy and an objective."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from reelcap.models.transfer import to_device


@dataclass(frozen=True)
class Sentences:
    """Tokens [rows, time] without the start token. `lengths` [rows] count the end token, and are at least 1."""

    tokens: Tensor
    lengths: Tensor

    @classmethod
    def pad(cls, sentences: Sequence[Sequence[int]], device: torch.device | None = None) -> Self:
        lengths = [len(sentence) for sentence in sentences]
        width = max(lengths)
        tokens = [[*sentence, *[0] * (width - len(sentence))] for sentence in sentences]
        return cls(to_device(torch.tensor(tokens), device), to_device(torch.tensor(lengths), device))

    def mask(self) -> Tensor:
        return torch.arange(self.tokens.shape[1], device=self.tokens.device) < self.lengths[:, None]

    def lists(self) -> list[list[int]]:
        return [row[:length] for row, length in zip(self.tokens.tolist(), self.lengths.tolist(), strict=True)]


class Completions(NamedTuple):
    """Sentences that answer a batch's examples: references, or what a policy generated."""

    sentences: Sentences
    examples: Tensor  # [rows], the example that each one answers
    state: Any = None  # the decoder state that they were sampled from, which holds any dropout masks


@dataclass(frozen=True)
class Batch:
    ids: list[str]  # of its examples
    inputs: Any  # the clips and prompts, in the form that the processor's policy encodes
    references: Completions
    loss_mask: Tensor  # [rows, time], the reference tokens that count in a loss
    has_references: Tensor  # [examples]
    longest_answers: list[int] = field(default_factory=list)  # in tokens, for each example whose prompt suggests it
    questions: frozenset[int] = frozenset()  # the examples whose prompt may ask for something other than a caption
    labels: dict[str, Tensor] = field(default_factory=dict)  # for a stage of the model's own
    # In training, all of each example's references as they were written. `references` holds a draw of them.
    all_references: list[list[str]] = field(default_factory=list)


class Loss(NamedTuple):
    weight: float
    values: Tensor  # [rows, time] for each reference token and zero at padding, or [examples]
