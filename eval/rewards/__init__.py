"""Rewards for self-critical training. A built-in one is a subclass of `base.Reward`, and a line in `METRICS`."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.base.plugins import is_import_path
from reelcap.eval.references import References
from reelcap.eval.rewards.base import FunctionReward, Judges, Reward, Samples, check_function
from reelcap.eval.rewards.judged import JudgedReward
from reelcap.eval.rewards.overlap import CiderWithEnd
from reelcap.eval.rewards.statistics import RewardStatistics
from reelcap.eval.text.tokenize import tokenize

# The names that `scst.reward` takes, and their classes in this package. Each is imported when a recipe asks for it.
METRICS = {
    "bleu4": "overlap:Bleu4Reward",
    "meteor": "meteor:MeteorReward",
    "rouge_l": "overlap:RougeLReward",
    "cider": "overlap:CiderWithEnd",
    "smoothed_cider": "overlap:SmoothedCider",
    "grammar": "reading:Grammar",
    "no_repeats": "reading:NoRepeats",
    "clip_score": "judged:ClipScoreReward",
    "ref_clip_score": "judged:RefClipScoreReward",
    "self_retrieval": "judged:SelfRetrievalReward",
    "fluency": "judged:FluencyReward",
}
OVERALL_METRICS = ("bleu4", "meteor", "rouge_l", "cider")  # what `scst.reward=overall` mixes, as the paper does


class Rewards:
    """Several rewards of raw sentences against the raw references that come with them, a column for each of `metrics`.

    A metric is a name in `METRICS`, or a user's `module:function`. A sentence without references gives zeros.
    """

    def __init__(self, statistics: RewardStatistics, metrics: Sequence[str], judges: Judges | None = None) -> None:
        check_metrics(metrics, statistics.lang)
        self.statistics = statistics
        self._rewards = [_reward(metric, statistics, judges) for metric in metrics]

    def __call__(
        self, ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool], references: Sequence[Sequence[str]]
    ) -> np.ndarray:
        """Return float32 [sentences, metrics]. `ended` is false for a sentence cut off at the length limit."""
        by_clip, distinct = dict(zip(ids, references, strict=True)), dict[tuple[str, str, bool], int]()
        rows = [
            distinct.setdefault(sample, len(distinct)) if by_clip[sample[0]] else -1
            for sample in zip(ids, sentences, ended, strict=True)
        ]
        ids, sentences, ended = zip(*distinct, strict=True) if distinct else ((), (), ())
        tokenized = [tokenize(sentence, self.statistics.lang) for sentence in sentences]
        samples = Samples(ids, sentences, tokenized, ended, [by_clip[clip_id] for clip_id in ids])
        scores = np.zeros((len(distinct) + 1, len(self._rewards)), np.float32)  # the last row stays zero
        for column, reward in enumerate(self._rewards):
            scores[:-1, column] = reward.score(samples)
        return scores[rows]


class MetricRewards:
    """`Rewards` for captions that fit in memory. `references` maps each training clip's id to its raw captions."""

    def __init__(self, references: Mapping[str, Sequence[str]], lang: str, metrics: Sequence[str]) -> None:
        if not any(references.values()):
            raise ReelcapError("Scoring needs at least one clip with a reference caption.")
        statistics = RewardStatistics.in_memory(references.values(), References(references, lang).lang)
        self.metrics, self._references, self._rewards = tuple(metrics), dict(references), Rewards(statistics, metrics)

    def __call__(self, ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool]) -> np.ndarray:
        """Return float32 [sentences, metrics]. `ended` is false for a sentence cut off at the length limit.

        Raises ReelcapError for a clip that is not among the references.
        """
        if unknown := set(ids).difference(self._references):
            raise ReelcapError(f"Clip {min(unknown)!r} has no reference captions to score against.")
        return self._rewards(ids, sentences, ended, [self._references[clip_id] for clip_id in ids])


class CiderReward(MetricRewards):
    """The `cider` reward alone: CIDEr-D from 0 to 10, with the end of a sentence counted as a word."""

    def __init__(self, references: Mapping[str, Sequence[str]], lang: str = "en") -> None:
        super().__init__(references, lang, ["cider"])

    def __call__(self, ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool]) -> np.ndarray:
        """Return float32 [sentences]."""
        return super().__call__(ids, sentences, ended)[:, 0]

    def consensus(self, clip_id: str, references: Sequence[str]) -> np.ndarray:
        """The reward of each of a clip's raw references against the others alone."""
        return CiderWithEnd(self._rewards.statistics).consensus({clip_id: references})[clip_id]


def check_metrics(metrics: Sequence[str], lang: str) -> None:
    """Raise ReelcapError if a metric is unknown, or cannot be a reward on this machine. No JVM is started."""
    if not metrics or not all(metric in METRICS or is_import_path(metric) for metric in metrics):
        raise ReelcapError(f"A reward needs one or more of {', '.join(METRICS)}, not {list(metrics)}.")
    for metric in metrics:
        if is_import_path(metric):
            check_function(metric)
        else:
            _reward_class(metric).check(lang)


def overall_reward(scores: np.ndarray, bests: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum over the last axis of weights * scores / bests. A metric whose best is 0 adds nothing."""
    return (weights * scores / np.where(bests == 0, np.inf, bests)).sum(axis=-1)


def _reward(metric: str, statistics: RewardStatistics, judges: Judges | None) -> Reward:
    if is_import_path(metric):
        return FunctionReward(statistics, metric)
    kind = _reward_class(metric)
    return kind(statistics, judges) if issubclass(kind, JudgedReward) else kind(statistics)


def _reward_class(metric: str) -> type[Reward]:
    return resolve_name(f"{__name__}.{METRICS[metric]}")
