"""What a built-in reward implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reelcap.eval.references import References


class Samples(NamedTuple):
    """Sampled captions, without repeats, of clips that have references."""

    ids: Sequence[str]
    captions: Sequence[str]  # as the model wrote them
    tokenized: Sequence[str]  # as the references are
    ended: Sequence[bool]  # false for a caption that was cut off at the length limit


class Reward(ABC):
    """Built once from the training captions, then pickled to every reward actor.

    A node's actors share its NumPy arrays, read-only. Load a model or start a program at the first `score`.
    """

    def __init__(self, references: References) -> None:  # noqa: B027
        """Keep what `score` needs of the references."""

    @classmethod  # noqa: B027
    def check(cls, lang: str) -> None:
        """Raise ReelcapError, before training starts, if the reward cannot work here."""

    @abstractmethod
    def score(self, samples: Samples) -> np.ndarray:
        """Return a number of at least 0 for each sample. An actor warms up with a call that has no samples."""
