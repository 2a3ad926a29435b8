"""How well each training caption agrees with its clip's others, which may weigh the draw of references."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import numpy as np
from pydantic import TypeAdapter, ValidationError

from reelcap.base.errors import ReelcapError
from reelcap.base.files import write_file
from reelcap.base.storage import Location
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.rewards import CiderReward
from reelcap.training.config.recipe import StageConfig

FLOOR = 0.01  # a caption that shares nothing with the others is still drawn now and then
_SCORES = TypeAdapter(list[list[float]])

# From a shard's name to the weights of each sample's captions.
CaptionWeights = Callable[[str], list[np.ndarray]]


@dataclass(frozen=True)
class Consensus:
    """One file for each shard, so that a worker holds only the scores of the shards that it is reading."""

    folder: Location

    def write(self, shards: ShardFolder, lang: str) -> None:
        references = shards.captions("train", lang)
        reward, clips = CiderReward(references, lang), iter(references.items())
        for shard in shards.shards("train"):
            scores: list[list[float]] = [
                reward.consensus(clip, own).tolist() if own else [] for clip, own in islice(clips, shard.count)
            ]
            write_file(self.folder / f"{shard.name}.json", _SCORES.dump_json(scores))

    def is_whole(self, shards: ShardFolder) -> bool:
        return {file.name for file in self.folder.glob("*.json")} >= {f"{s.name}.json" for s in shards.shards("train")}

    def weights(self, stage: StageConfig) -> CaptionWeights | None:
        @lru_cache(2 * stage.batch_clips)
        def of_shard(name: str) -> list[np.ndarray]:
            try:
                scores = _SCORES.validate_json((self.folder / f"{name}.json").read_bytes())
            except (FileNotFoundError, ValidationError):
                raise ReelcapError(f"{self.folder} is damaged: delete it, and the same command resumes") from None
            return [(np.array(own) + FLOOR) ** stage.consensus for own in scores]

        return of_shard if stage.consensus else None
