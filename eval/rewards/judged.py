"""Rewards from pretrained models: how well a caption matches its picture, and how fluently it reads."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.eval.metrics.clip_score import clip_score, nearer_rivals, ref_clip_score
from reelcap.eval.rewards.base import Judges, Reward, Samples
from reelcap.eval.rewards.statistics import RewardStatistics

RIVALS = 256
ReferenceLists = Sequence[Sequence[str]]


class JudgedReward(Reward):
    """An unfinished sentence gets 0."""

    def __init__(self, statistics: RewardStatistics, judges: Judges | None) -> None:
        super().__init__(statistics)
        if judges is None:
            raise ReelcapError("a reward from a pretrained model works only in training: name it in scst.reward")
        self.judges = judges

    def score(self, samples: Samples) -> np.ndarray:
        self.judges.load()
        scores = np.zeros(len(samples.ids))
        if rows := self.finished(samples):
            ids, captions = [samples.ids[row] for row in rows], [samples.captions[row] for row in rows]
            scores[rows] = self.judge(ids, captions, [samples.references[row] for row in rows])
        return scores

    @abstractmethod
    def judge(self, ids: Sequence[str], captions: Sequence[str], references: ReferenceLists) -> np.ndarray:
        """Score raw captions, from 0 to about 1."""


class ClipScoreReward(JudgedReward):
    def judge(self, ids: Sequence[str], captions: Sequence[str], references: ReferenceLists) -> np.ndarray:
        return clip_score(self.judges.embed(captions), self.judges.pictures(ids), self.judges.shift)


class RefClipScoreReward(ClipScoreReward):
    def judge(self, ids: Sequence[str], captions: Sequence[str], references: ReferenceLists) -> np.ndarray:
        matches = super().judge(ids, captions, references)
        return ref_clip_score(matches, self.judges.embed(captions), self.judges.embed_references(references))


class SelfRetrievalReward(JudgedReward):
    """The reciprocal rank of a caption's picture. Its rivals are the same in every step, whatever the batch holds."""

    def judge(self, ids: Sequence[str], captions: Sequence[str], references: ReferenceLists) -> np.ndarray:
        rivals = self.judges.pictures_of("train")[:RIVALS]
        return 1 / (1 + nearer_rivals(self.judges.embed(captions), self.judges.pictures(ids), rivals))


class FluencyReward(JudgedReward):
    def judge(self, ids: Sequence[str], captions: Sequence[str], references: ReferenceLists) -> np.ndarray:
        return 1 / (1 + self.judges.losses(captions))
