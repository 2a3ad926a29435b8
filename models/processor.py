"""The Processor interface: clips, prompts and references to a batch, and tokens back to text."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch

from reelcap.base.storage import Location
from reelcap.base.task import Example
from reelcap.base.text.texts import Texts
from reelcap.base.text.tokenizer import Tokenizer
from reelcap.models.batch import Batch
from reelcap.models.config import DataConfig

if TYPE_CHECKING:
    from reelcap.models.card import ModelCard


class Corpus(NamedTuple):
    """The text of the training split."""

    targets: Texts  # captions, or translations
    prompts: Texts
    shard_tokenizer: Callable[[], Tokenizer]  # reads the one that the shards hold for the targets' language


class ClipInput(NamedTuple):
    streams: Mapping[str, np.ndarray]  # as shards store them; empty for a model that reads no pictures
    examples: Sequence[Example]
    rng: np.random.Generator  # for the processor's random choices
    key: int = 0  # in training, the same on every worker and unlike any other clip's
    captions: Sequence[str] = ()  # in training, all that it has, of which the examples hold a draw


class Processor(ABC):
    """A model's own preprocessing. Whatever it must remember goes into `card.processor` and `files()`."""

    def __init__(self, card: "ModelCard") -> None:
        self.card = card

    @classmethod
    @abstractmethod
    def fit(cls, card: "ModelCard", config: DataConfig, corpus: Corpus, start: Self | None) -> tuple[Self, list[str]]:
        """Make a new run's processor, with warnings about text that it leaves out, and fill in the card's limits.

        `start` is the processor of the model to fine-tune. Raises ReelcapError if most of the text would be lost.
        """

    @classmethod
    @abstractmethod
    def load(cls, card: "ModelCard", folder: Location) -> Self:
        """Read the files that `files()` gave."""

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """What to store in a model folder, by file name. A name starts with `processor-`, which marks it as ours."""

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """How many examples to generate for at once."""

    @abstractmethod
    def __call__(
        self, clips: Sequence[ClipInput], device: torch.device, stage: str | None = None, mask_prompts: float = 0.0
    ) -> Batch:
        """Make a batch, hiding the share `mask_prompts` of the prompts' content words.

        For a `stage` of training, or its validation, references are cut at the card's `max_tokens`. An example without
        any gets a row that counts for nothing, so that workers never branch.
        """

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of a generated sentence."""

    @abstractmethod
    def piece(self, token: int) -> str:
        """Return one token as text."""

    @abstractmethod
    def has_ended(self, tokens: Sequence[int]) -> bool:
        """Whether a generated sentence ended by itself, as opposed to being cut off."""

    def check_prompt(self, prompt: str) -> None:  # noqa: B027
        """Raise ReelcapError if the model would read only part of it."""

    def is_question(self, prompt: str) -> bool:
        """Whether an example's answer need not read like a caption, as "A" or "The light is on" does not."""
        return False

    def reads_like(self, other: Self) -> bool:
        """Whether the other's policy can encode this one's batches, given the same pictures and languages."""
        return self.files() == other.files()

    def writes_like(self, other: Self) -> bool:
        """Whether a generated token means the same to both."""
        return self.files() == other.files()
