"""Rewards for self-critical training."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Protocol

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.base.plugins import is_import_path
from reelcap.base.text import primary_language
from reelcap.base.text.scripts import scored_language
from reelcap.eval.cider import CiderD
from reelcap.eval.metrics.fluency import dangling_words
from reelcap.eval.metrics.meteor import MeteorUnavailable, meteor_command
from reelcap.eval.rewards.meteor import SentenceMeteor
from reelcap.eval.rewards.overlap import SentenceBleu4, SentenceRougeL
from reelcap.eval.rewards.plugin import OwnReward, check_reward
from reelcap.eval.text.tokenize import tokenize

METRICS = ("bleu4", "meteor", "rouge_l", "cider")

# Tokens are lower case, so no caption can produce this one.
END_MARKER = "END"


class CiderReward:
    """CIDEr-D of raw sentences against raw training captions, with the end of a sentence counted as a word.

    Without that word, a caption that breaks off at "with a" earns the n-grams of many endings and pays for none.
    A clip without captions gives a reward of 0, and is no document in the frequencies.
    """

    def __init__(self, references: Mapping[str, Sequence[str]], lang: str = "en") -> None:
        self._lang = scored_language(lang, chain.from_iterable(references.values()))
        self._uncaptioned = {clip_id for clip_id, captions in references.items() if not captions}
        self._cider = CiderD(
            {clip_id: [self._tokens(text, True) for text in texts] for clip_id, texts in references.items() if texts}
        )

    def __call__(self, ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool]) -> np.ndarray:
        """Return float32 rewards from 0 to 10. `ended` is false for a sentence cut off at the length limit."""
        tokenised = [self._tokens(sentence, has_end) for sentence, has_end in zip(sentences, ended, strict=True)]
        scored = [row for row, clip_id in enumerate(ids) if clip_id not in self._uncaptioned]
        rewards = np.zeros(len(ids), np.float32)
        rewards[scored] = self._cider.score([ids[row] for row in scored], [tokenised[row] for row in scored])
        return rewards

    def consensus(self, clip_id: str, references: Sequence[str]) -> np.ndarray:
        """The reward of each of a clip's references against the others alone."""
        tokenised = [self._tokens(caption, True) for caption in references]
        # A sentence earns 2.5 from itself for each length of n-gram that it has.
        own = 2.5 * np.minimum(4, [len(tokens.split()) for tokens in tokenised])
        summed = self._cider.score([clip_id] * len(tokenised), tokenised) * len(tokenised)
        return np.maximum(summed - own, 0) / max(1, len(tokenised) - 1)

    def _tokens(self, sentence: str, ended: bool) -> str:
        return _marked(tokenize(sentence, self._lang), ended)


class _Scorer(Protocol):
    def score(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray: ...


class MetricRewards:
    """Several metrics of raw sentences against raw training captions, one column for each of `metrics`.

    `cider` is `CiderReward`'s, from 0 to 10. The others are pycocoevalcap's per-sentence scores, from 0 to 1, but
    0 for a sentence that is empty, did not end, or stops at one of `dangling_words`. An end marker would not do
    for them: it matches in ROUGE-L and METEOR wherever the sentence stops. A clip without captions gives zeros.
    A user's function, named as `module:function`, gets every sentence as it is.
    """

    def __init__(self, references: Mapping[str, Sequence[str]], lang: str, metrics: Sequence[str]) -> None:
        self._lang = lang = scored_language(lang, chain.from_iterable(references.values()))
        check_metrics(metrics, lang)
        self.metrics = tuple(metrics)
        self._uncaptioned = {clip_id for clip_id, captions in references.items() if not captions}
        clips = {clip_id: [tokenize(text, lang) for text in texts] for clip_id, texts in references.items() if texts}
        self._captioned = set(clips)
        self._dangling = dangling_words(chain.from_iterable(clips.values()), lang)
        self._scorers = {
            metric: OwnReward(metric, references) if is_import_path(metric) else _prepare(metric, clips)
            for metric in self.metrics
        }

    def __call__(self, ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool]) -> np.ndarray:
        """Return float32 [sentences, metrics]. `ended` is false for a sentence cut off at the length limit."""
        if unknown := set(ids) - self._captioned - self._uncaptioned:
            raise ReelcapError(f"Clip {min(unknown)!r} has no reference captions to score against.")
        distinct: dict[tuple[str, str, bool], int] = {}
        first_rows = [distinct.setdefault(key, row) for row, key in enumerate(zip(ids, sentences, ended, strict=True))]
        raw, marked, whole = {}, {}, {}
        for (clip_id, sentence, has_end), row in distinct.items():
            if clip_id in self._captioned:
                tokens = tokenize(sentence, self._lang)
                raw[row], marked[row] = sentence, _marked(tokens, has_end)
                if has_end and tokens and tokens.rpartition(" ")[2] not in self._dangling:
                    whole[row] = tokens

        rewards = np.zeros((len(ids), len(self.metrics)), np.float32)
        for column, metric in enumerate(self.metrics):
            samples = raw if is_import_path(metric) else marked if metric == "cider" else whole
            # Even without samples, so that any first call loads the compiled code and starts the JVM.
            scores = self._scorers[metric].score([ids[row] for row in samples], list(samples.values()))
            rewards[list(samples), column] = scores
        return rewards[first_rows]


def check_metrics(metrics: Sequence[str], lang: str) -> None:
    """Refuse metrics that cannot be a reward here. No JVM is started."""
    for path in filter(is_import_path, metrics):
        check_reward(path)
    if not metrics or not all(metric in METRICS or is_import_path(metric) for metric in metrics):
        raise ReelcapError(f"A reward needs one or more of {', '.join(METRICS)}, not {list(metrics)}.")
    if "meteor" in metrics:
        try:
            meteor_command(lang)
        except MeteorUnavailable as reason:
            remedy = "Leave meteor out of the reward"
            if primary_language(lang) == "en":
                remedy += ", or install Java and pycocoevalcap on every node"
            raise ReelcapError(f"METEOR cannot be a reward: {reason}. {remedy}.") from reason


def overall_reward(scores: np.ndarray, bests: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum over the last axis of weights * scores / bests. A metric whose best is 0 adds nothing."""
    return (weights * scores / np.where(bests == 0, np.inf, bests)).sum(axis=-1)


def _prepare(metric: str, clips: Mapping[str, Sequence[str]]) -> _Scorer:
    if metric == "cider":
        return CiderD({clip_id: [_marked(text, True) for text in texts] for clip_id, texts in clips.items()})
    if metric == "meteor":
        return SentenceMeteor(clips)
    return SentenceBleu4(clips) if metric == "bleu4" else SentenceRougeL(clips)


def _marked(tokens: str, ended: bool) -> str:
    return f"{tokens} {END_MARKER}" if ended else tokens
