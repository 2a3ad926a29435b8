"""A user's reward function, which is imported in the process that calls it."""

import inspect
from collections.abc import Mapping, Sequence

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.base.plugins import import_named

_FORM = "it takes captions, references and ids, and returns a finite number for each caption"


def check_reward(path: str) -> None:
    try:
        inspect.signature(import_named(path)).bind([], [], [])
    except (TypeError, ValueError):
        raise ReelcapError(f"{path} cannot be a reward: {_FORM}") from None


class OwnReward:
    def __init__(self, path: str, references: Mapping[str, Sequence[str]]) -> None:
        self.path, self.references = path, references

    def score(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        function = import_named(self.path)
        if not ids:
            return np.zeros(0)
        try:
            rewards = np.asarray(
                function(list(sentences), [list(self.references[clip]) for clip in ids], list(ids)), float
            )
        except Exception as error:
            line = inspect.trace()[-1]
            raise ReelcapError(
                f"the reward {self.path} raised {error!r} in {line.filename}, line {line.lineno}"
            ) from None
        if rewards.shape != (len(ids),) or not np.isfinite(rewards).all():
            raise ReelcapError(f"the reward {self.path} gave {rewards.tolist()!r:.80} for {len(ids)} captions: {_FORM}")
        return rewards
