"""The Captioner: the easy way to write a model. It is a network that reads frame features and decodes step by step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar, NamedTuple

import torch
from rich.console import Console
from torch import Tensor, nn

from reelcap.base.text.tokenizer import Tokenizer
from reelcap.models.batch import Loss, Sentences
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.captioner.processor import CaptionerProcessor
from reelcap.models.config import ModelConfig
from reelcap.models.decoding import Vocabulary

# What a model keeps of a batch: tensors with one row for each clip or, in translation, each source sentence.
Memory = dict[str, Tensor]
# The decoder's state: tensors with one row for each sentence.
State = dict[str, Tensor]


class TrainingClips(NamedTuple):
    """What a new captioner may take its first weights from."""

    visuals: Callable[[], Iterator[Visuals]]  # batches of random training clips, as `encode` gets them
    spread: Tensor  # what standardising has divided each feature by
    appearance_width: int  # the encoder's features come first, and then any motion
    tokenizer: Tokenizer
    console: Console


class Captioner(nn.Module, ABC):
    """A model draws all its decoder's dropout masks in `start` and keeps them in the state.

    So `step` and `score`, given the same first state, describe the same distribution, which self-critical training
    needs: it samples with one and differentiates the other.
    """

    Config: ClassVar[type[ModelConfig]] = ModelConfig
    Processor: ClassVar[type[CaptionerProcessor]] = CaptionerProcessor

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary, widths: Mapping[str, int]) -> None:
        """`widths` gives the width of each stream of features that the data has."""
        super().__init__()
        self.vocabulary = vocabulary

    @abstractmethod
    def encode(self, visuals: Visuals) -> Memory:
        """Do the work that is done once for a clip, however many sentences are written about it."""

    @abstractmethod
    def start(self, memory: Memory, clips: Tensor) -> State:
        """Return the first state of one sentence for each entry of `clips`, an index into the memory."""

    @abstractmethod
    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Read each row's last token; return fp32 log-probabilities [rows, vocabulary] and the next state."""

    @abstractmethod
    def score(self, memory: Memory, state: State, sentences: Sentences) -> Tensor:
        """Return the log-probabilities [rows, time] that `step` gives to these sentences' tokens, zero at padding."""

    def reorder(self, state: State, rows: Tensor) -> State:
        """Keep, repeat or move rows of a state."""
        return {name: tensor.index_select(0, rows) for name, tensor in state.items()}

    def cross_entropy(self, memory: Memory, state: State, references: Sentences) -> dict[str, Loss]:
        """The named losses of the cross-entropy stage. Every worker calls this at the same time."""
        return {"words": Loss(1.0, -self.score(memory, state, references))}

    def auxiliary_losses(self, memory: Memory, clips: Tensor, references: Sentences) -> dict[str, Loss]:
        """Losses on reference captions that go on during the self-critical stage."""
        return {}

    def grounding(self, memory: Memory, clips: Tensor, sentences: Sentences) -> Tensor | None:
        """As `Policy.grounding`."""
        return None

    def own_stage_losses(self, stage: str, visuals: Visuals, labels: Mapping[str, Tensor]) -> dict[str, Loss]:
        """The named losses of one of `Config.own_stages`. The processor supplies the labels."""
        raise NotImplementedError

    def own_stage_modules(self) -> dict[str, nn.Module]:
        """By stage, the module that trains alone in it, and in no other."""
        return {}

    def parts(self) -> dict[str, nn.Module]:
        """The modules of `Config.own_parts`."""
        return {}

    def initialise_from(self, clips: TrainingClips) -> None:
        """Replace random weights with pretrained or fitted ones. Fine-tuning skips this."""

    def looked_at(self, memory: Memory, before: State, after: State, tokens: Tensor) -> Tensor | None:
        """For reports: the attention [rows, items] of the step that read `tokens`, if the model has any."""
        return None

    def attention_by_token(self, memory: Memory, state: State, sentences: Sentences) -> Tensor | None:
        """`looked_at` for every token of the sentences, [rows, time, items]."""
        steps = []
        for last in [torch.full_like(sentences.lengths, self.vocabulary.start), *sentences.tokens.T[:-1]]:
            before, (_, state) = state, self.step(memory, state, last)
            if (weights := self.looked_at(memory, before, state, last)) is None:
                return None
            steps.append(weights)
        return torch.stack(steps, 1)
