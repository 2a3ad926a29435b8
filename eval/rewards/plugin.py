"""A user's reward function, which is imported in the process that calls it."""

import inspect

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.base.plugins import import_named
from reelcap.eval.references import References
from reelcap.eval.rewards.base import Reward, Samples

_FORM = "it takes captions, references and ids, and returns a finite number for each caption"


def check_function(path: str) -> None:
    """Raise ReelcapError unless `module:function` can be imported and takes a reward's arguments."""
    try:
        inspect.signature(import_named(path)).bind([], [], [])
    except (TypeError, ValueError):
        raise ReelcapError(f"{path} cannot be a reward: {_FORM}") from None


class FunctionReward(Reward):
    """Gives every raw caption to the function named `module:function`, whose scores may be negative."""

    def __init__(self, references: References, path: str) -> None:
        self._references, self._path = references.captions, path

    def score(self, samples: Samples) -> np.ndarray:
        function, ids = import_named(self._path), list(samples.ids)
        if not ids:
            return np.zeros(0)
        references = [list(self._references[clip_id]) for clip_id in ids]
        try:
            rewards = np.asarray(function(list(samples.captions), references, ids), float)
        except Exception as error:
            line = inspect.trace()[-1]
            raise ReelcapError(
                f"the reward {self._path} raised {error!r} in {line.filename}, line {line.lineno}"
            ) from None
        if rewards.shape != (len(samples.ids),) or not np.isfinite(rewards).all():
            raise ReelcapError(
                f"the reward {self._path} gave {rewards.tolist()!r:.80} for {len(samples.ids)} captions: {_FORM}"
            )
        return rewards
