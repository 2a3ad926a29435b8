"""What every captioning model offers. Decoding and the training objectives are written once against this."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from reelcap.base.settings import LanguageSpec, Settings

# What a model keeps of a batch: tensors with one row for each clip or, in translation, each source sentence.
Memory = dict[str, Tensor]
# The decoder's state: tensors with one row for each sentence.
State = dict[str, Tensor]


@dataclass(frozen=True)
class Vocabulary:
    size: int
    start: int
    end: int
    banned: tuple[int, ...]  # tokens that have probability zero in training and in decoding alike
    source_size: int = 0  # of the language that is translated from
    language: LanguageSpec | None = None  # for a model that has a pretrained one


@dataclass(frozen=True)
class Sentences:
    """Tokens [rows, time] without the start mark. `lengths` [rows] count the end mark, and are at least 1."""

    tokens: Tensor
    lengths: Tensor

    @classmethod
    def pad(cls, sentences: Sequence[Sequence[int]], device: torch.device | None = None) -> Self:
        lengths = [len(sentence) for sentence in sentences]
        width = max(lengths)
        tokens = [[*sentence, *[0] * (width - len(sentence))] for sentence in sentences]
        return cls(torch.tensor(tokens, device=device), torch.tensor(lengths, device=device))

    def mask(self) -> Tensor:
        return torch.arange(self.tokens.shape[1], device=self.tokens.device) < self.lengths[:, None]

    def lists(self) -> list[list[int]]:
        return [row[:length] for row, length in zip(self.tokens.tolist(), self.lengths.tolist(), strict=True)]


@dataclass(frozen=True)
class Source:
    """The sentences to translate."""

    sentences: Sentences
    clips: Tensor  # [rows], the clip of the batch that each goes with
    identities: Tensor  # [rows], equal for sentences of one clip on any worker; negative for a row that only fills in


@dataclass(frozen=True)
class Visuals:
    """A model's input. It is given the stream `features`, and `classes` if the encoder has a classifier."""

    streams: dict[str, Tensor]  # [clips, frames, ...] by name
    mask: Tensor  # [clips, frames], true for real frames, which come first
    source: Source | None = None


class TokenLoss(NamedTuple):
    weight: float
    values: Tensor  # [rows, time], zero at padding


class RowLoss(NamedTuple):
    weight: float
    values: Tensor  # one for each row of the memory


class ModelConfig(Settings):
    translates: ClassVar[bool] = False  # always
    can_translate: ClassVar[bool] = False  # if the recipe has a source language

    name: str
    dropout: float = Field(0.3, ge=0, lt=1)
    regions: bool = True

    @property
    def looks(self) -> bool:
        """Whether the model reads pictures at all."""
        return True

    @property
    def tag_count(self) -> int:
        """How many words the model detects in a clip, after a stage of its own."""
        return 0

    @property
    def language_model(self) -> str | None:
        """The name of the pretrained one that the model writes with."""
        return None

    @property
    def text_tower(self) -> str | None:
        """The name of the image-text model that the model's `WordPrior` is from."""
        return None

    def check_streams(self, widths: Mapping[str, int]) -> None:
        """Raise ReelcapError if the data lacks a stream that the model needs."""


class Captioner(nn.Module, ABC):
    """A model draws all its decoder's dropout masks in `start` and keeps them in the state.

    So `step` and `score`, given the same first state, describe the same distribution, which self-critical training
    needs: it samples with one and differentiates the other.
    """

    Config: ClassVar[type[ModelConfig]] = ModelConfig
    compiles: ClassVar[bool] = True  # whether torch.compile may take its step
    detector: nn.Module  # from Visuals to a logit for each tag, in a model whose config has a tag_count

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary, widths: Mapping[str, int]) -> None:
        """`widths` gives the width of each stream of features that the data has."""
        super().__init__()
        self.vocabulary = vocabulary

    @abstractmethod
    def encode(self, visuals: Visuals) -> Memory:
        """The work that is done once for a clip, however many sentences are written about it."""

    @abstractmethod
    def start(self, memory: Memory, clips: Tensor) -> State:
        """The first state of one sentence for each entry of `clips`, an index into the memory."""

    @abstractmethod
    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Read each row's last token; return fp32 log-probabilities [rows, vocabulary] and the next state."""

    @abstractmethod
    def score(self, memory: Memory, state: State, sentences: Sentences) -> Tensor:
        """The log-probabilities [rows, time] that `step` gives to these sentences' tokens, zero at padding."""

    def parts(self) -> dict[str, nn.Module]:
        """Those that a recipe may freeze, adapt or slow down, by the name of their group of keys."""
        return {}

    def start_from_language_model(self, weights: Mapping[str, Tensor]) -> None:
        """For a model whose config names one."""
        raise NotImplementedError

    def reorder(self, state: State, rows: Tensor) -> State:
        """Keep, repeat or move rows of a state."""
        return {name: tensor.index_select(0, rows) for name, tensor in state.items()}

    def looked_at(self, memory: Memory, before: State, after: State, tokens: Tensor) -> Tensor | None:
        """For reports: the attention [rows, items] of the step that read `tokens`, if the model has any."""
        return None

    def cross_entropy(self, memory: Memory, state: State, references: Sentences) -> dict[str, TokenLoss]:
        """The named losses of the cross-entropy stage."""
        return {"words": TokenLoss(1.0, -self.score(memory, state, references))}

    def beside_cross_entropy(self, memory: Memory) -> dict[str, RowLoss]:
        """Losses of the cross-entropy stage that read no reference. Every worker calls this at the same time."""
        return {}

    def beside_reward(self, memory: Memory, clips: Tensor, references: Sentences) -> dict[str, TokenLoss]:
        """Losses on reference captions that go on during the self-critical stage."""
        return {}
