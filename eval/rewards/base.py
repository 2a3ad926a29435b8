"""What a reward implements, and how a user's function becomes one."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.base.plugins import import_named
from reelcap.eval.rewards.statistics import RewardStatistics

_FORM = "it takes captions, references and ids, and returns a finite number for each caption"


class Samples(NamedTuple):
    """Sampled captions, without repeats, of clips that have references."""

    ids: Sequence[str]
    captions: Sequence[str]  # as the model wrote them
    tokenized: Sequence[str]  # as the references are
    ended: Sequence[bool]  # false for a caption that was cut off at the length limit
    references: Sequence[Sequence[str]]  # each one's, as they were written


class Judges(Protocol):
    """A run's pretrained models, and its clips' pictures. Vectors have unit length."""

    @property
    def shift(self) -> float:
        """As in `clip_score`."""

    def load(self) -> None:
        """Load the models now, if they are not loaded."""

    def embed(self, captions: Sequence[str]) -> np.ndarray: ...

    def embed_references(self, references: Sequence[Sequence[str]]) -> np.ndarray:
        """The mean direction of each row's references."""

    def pictures(self, ids: Sequence[str]) -> np.ndarray: ...

    def pictures_of(self, split: str) -> np.ndarray:
        """In stored order."""

    def losses(self, captions: Sequence[str]) -> np.ndarray:
        """The logarithm of each caption's perplexity."""


class Reward(ABC):
    """Built once, then pickled to every reward actor. Load a model or start a program at the first `score`."""

    def __init__(self, statistics: RewardStatistics) -> None:
        self.statistics = statistics

    @classmethod  # noqa: B027
    def check(cls, lang: str) -> None:
        """Raise ReelcapError, before training starts, if the reward cannot work here."""

    @abstractmethod
    def score(self, samples: Samples) -> np.ndarray:
        """Return a number of at least 0 for each sample. An actor warms up with a call that has no samples."""

    def finished(self, samples: Samples) -> list[int]:
        """The rows of the samples that have words, have ended, and do not stop at one of the dangling words."""
        return [
            row
            for row, text in enumerate(samples.tokenized)
            if samples.ended[row] and text and text.rpartition(" ")[2] not in self.statistics.dangling_words
        ]


def check_function(path: str) -> None:
    """Raise ReelcapError unless `module:function` can be imported and takes a reward's arguments."""
    try:
        inspect.signature(import_named(path)).bind([], [], [])
    except (TypeError, ValueError):
        raise ReelcapError(f"{path} cannot be a reward: {_FORM}") from None


class FunctionReward(Reward):
    """Gives every raw caption to the function named `module:function`, imported where it runs. It may be negative."""

    def __init__(self, statistics: RewardStatistics, path: str) -> None:
        super().__init__(statistics)
        self._path = path

    def score(self, samples: Samples) -> np.ndarray:
        function, ids = import_named(self._path), list(samples.ids)
        if not ids:
            return np.zeros(0)
        references = list(map(list, samples.references))
        try:
            scores = np.asarray(function(list(samples.captions), references, ids), float)
        except Exception as error:
            line = inspect.trace()[-1]
            raise ReelcapError(
                f"the reward {self._path} raised {error!r} in {line.filename}, line {line.lineno}"
            ) from None
        if scores.shape != (len(ids),) or not np.isfinite(scores).all():
            raise ReelcapError(f"the reward {self._path} gave {scores.tolist()!r:.80} for {len(ids)} captions: {_FORM}")
        return scores
