"""What a comparison trains and scores on: the shards as they are split, or folds of them."""

from dataclasses import dataclass
from typing import Self

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location
from reelcap.datasets.clips import SPLITS
from reelcap.datasets.shards.folds import Folds
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.training.run.statistics import store_statistics

MAX_FOLDS = 20


@dataclass(frozen=True)
class ComparisonData:
    shards: dict[int | None, ShardFolder]  # by fold, or under None
    split: str  # that is scored in each
    label: str  # of the scored clips, in file names and MLflow
    title: str  # of the same, for a reader
    sources: dict[str, int] | None = None  # with folds, a number for each clip's source video

    @classmethod
    def of_split(cls, shards: ShardFolder, split: str) -> Self:
        return cls({None: shards}, split, split, f"The {split} split")

    @classmethod
    def of_folds(cls, folds: Folds, out: Location) -> Self:
        """Write the folds into a comparison's folder, unless they are there."""
        shards: dict[int | None, ShardFolder] = {}
        for fold in range(folds.count):
            shards[fold] = folds.write(fold, out / f"fold.{fold}")  # no variant's name has a dot
            store_statistics(shards[fold])
        sources = {clip.id: number for number, source in enumerate(folds.sources) for clip in source}
        kind = "folds" if "test" in folds.splits else "inner folds"
        return cls(shards, "test", kind.replace(" ", "-"), f"{len(sources):,} clips in {folds.count} {kind}", sources)


def plan_folds(shards: ShardFolder, count: int, split: str) -> Folds:
    """With the split `val` they are inner folds, in which the test clips take no part. Nothing is written."""
    if not 2 <= count <= MAX_FOLDS or split == "train":
        raise ReelcapError(f"--folds is between 2 and {MAX_FOLDS}, and goes with --split test or val")
    return Folds(shards, count, SPLITS[: SPLITS.index(split) + 1])
