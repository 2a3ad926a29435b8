"""Sampling and beam search, written once for any decoder."""

from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor


@dataclass(frozen=True)
class Vocabulary:
    size: int
    start: int
    end: int
    banned: tuple[int, ...]  # tokens that have probability zero in training and in decoding alike
    source_size: int = 0  # of the language that is translated from


class Decoder(Protocol):
    """Only the decoder looks inside a state, so one may be a key-value cache that is updated in place.

    The state from `start` is the exception: it must stay as it is, since the loss uses it again.
    """

    @property
    def vocabulary(self) -> Vocabulary: ...

    def start(self, encoded: Any, examples: Tensor, /) -> Any:
        """Return the state of one new sentence for each entry of `examples`."""

    def step(self, encoded: Any, state: Any, tokens: Tensor, /) -> tuple[Tensor, Any]:
        """Read each row's last token; return fp32 log-probabilities [rows, vocabulary] and the next state."""

    def reorder(self, state: Any, rows: Tensor, /) -> Any:
        """Keep, repeat or move rows of a state."""
