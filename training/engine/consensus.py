"""How well each training caption agrees with its clip's others, which may weigh the draw of references."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reelcap.eval.rewards.overlap import CiderWithEnd
from reelcap.eval.rewards.statistics import RewardStatistics
from reelcap.training.config.recipe import StageConfig

FLOOR = 0.01  # a caption that shares nothing with the others is still drawn now and then
CACHED_CLIPS = 50_000

# From some clips' captions, by id, to the weight of each caption.
CaptionWeights = Callable[[Mapping[str, Sequence[str]]], Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class Consensus:
    """A worker scores a clip's captions when it reads them, and remembers the latest clips."""

    statistics: RewardStatistics

    def weights(self, stage: StageConfig) -> CaptionWeights | None:
        cider, known = CiderWithEnd(self.statistics), OrderedDict[str, np.ndarray]()

        def weigh(captions: Mapping[str, Sequence[str]]) -> dict[str, np.ndarray]:
            new = {clip_id: own for clip_id, own in captions.items() if clip_id not in known}
            known.update((clip, (scores + FLOOR) ** stage.consensus) for clip, scores in cider.consensus(new).items())
            weights = {clip_id: known[clip_id] for clip_id in captions}
            while len(known) > CACHED_CLIPS:
                known.popitem(last=False)
            return weights

        return weigh if stage.consensus else None
