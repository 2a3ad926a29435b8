"""METEOR as a reward: one JVM for each process, which is replaced when it fails, and a cache of scores."""

import atexit
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import cache

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.base.text.tags import primary_language
from reelcap.eval.metrics.meteor import STARTUP_TIMEOUT, Meteor, MeteorUnavailable, meteor_command
from reelcap.eval.rewards.overlap import FinishedOnly, Tokenized
from reelcap.eval.rewards.statistics import RewardStatistics

ATTEMPTS = 3
CACHE_SIZE = 100_000
ANSWER_TIMEOUT = 30.0
_LETTER = "A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u017e\u0400-\u0527\ua640-\ua66e\ua67e-\ua697\u1d00-\u1d7f"
_PLAIN = re.compile("[a-z0-9 ]*")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (f"[^0-9{_LETTER} .'`,‘’-]", r" \g<0> "),
        (r"\.{2,}", r" \g<0> "),
        ("([^0-9]),([^0-9])", r"\1 , \2"),
        ("([0-9]),([^0-9])", r"\1 , \2"),
        ("([^0-9]),([0-9])", r"\1 , \2"),
        ("[`‘’]", "'"),
        ("[“”]|''", ' " '),
        ("–", "-"),
        ("--", "-"),
        (f"([0-9{_LETTER}.])-([0-9{_LETTER}])", r"\1 \2"),
        (f"([^{_LETTER}])'([^{_LETTER}])", r"\1 ' \2"),
        (f"([^0-9{_LETTER}])'([{_LETTER}])", r"\1 ' \2"),
        (f"([{_LETTER}])'([^{_LETTER}])", r"\1 ' \2"),
        (f"([{_LETTER}])'([{_LETTER}])", r"\1 '\2"),
        ("([0-9])'(s)", r"\1 '\2"),
    )
]


class MeteorReward(FinishedOnly):
    def __init__(self, statistics: RewardStatistics) -> None:
        super().__init__(statistics)
        self._cache: OrderedDict[tuple[str, str], float] = OrderedDict()

    @classmethod
    def check(cls, lang: str) -> None:
        try:
            meteor_command(lang)
        except MeteorUnavailable as reason:
            remedy = "Leave meteor out of the reward"
            if primary_language(lang) == "en":
                remedy += ", or install Java and pycocoevalcap on every node"
            raise ReelcapError(f"METEOR cannot be a reward: {reason}. {remedy}.") from reason

    def score_finished(self, ids: Sequence[str], sentences: Sequence[str], references: Tokenized) -> np.ndarray:
        pairs = list(zip(ids, map(normalize_for_meteor, sentences), strict=True))
        meteor, lock = process_meteor(os.getpid())
        with lock:
            new = [pair for pair in dict.fromkeys(pairs) if pair not in self._cache]
            self._cache.update(zip(new, self._score_with_retries(meteor, new, references), strict=True))
            scores = np.array([self._cache[pair] for pair in pairs])
            for pair in pairs:
                self._cache.move_to_end(pair)
            while len(self._cache) > CACHE_SIZE:
                self._cache.popitem(last=False)
        return scores

    def _score_with_retries(self, meteor: Meteor, pairs: Sequence[tuple[str, str]], by_clip: Tokenized) -> list[float]:
        # The best reference decides, so a repeated one adds nothing.
        distinct = {clip_id: tuple(dict.fromkeys(map(normalize_for_meteor, own))) for clip_id, own in by_clip.items()}
        sentences, references = [text for _, text in pairs], [distinct[clip_id] for clip_id, _ in pairs]
        for _ in range(ATTEMPTS):
            try:
                return meteor.score(sentences, references)[:-1]
            except MeteorUnavailable as failure:
                reason = failure
        raise ReelcapError(
            f"The METEOR reward failed {ATTEMPTS} times in a row: {reason}. "
            "Check that every node has Java and 2 GB of free memory, or leave meteor out of the reward."
        )


@cache
def process_meteor(pid: int) -> tuple[Meteor, threading.Lock]:
    """The one scorer of this process, and its lock. A forked child must not use its parent's."""
    meteor = Meteor("en", normalize=False, startup_timeout=STARTUP_TIMEOUT, timeout=ANSWER_TIMEOUT)
    atexit.register(lambda: meteor.close() if os.getpid() == pid else None)
    return meteor, threading.Lock()


def normalize_for_meteor(tokens: str) -> str:
    """Split and simplify the punctuation of tokenized English, as METEOR's `-norm` does.

    The jar would repeat it for every reference of every request, which takes a quarter of its time.
    """
    if _PLAIN.fullmatch(tokens):
        return tokens
    text = f" {' '.join(tokens.split())} "
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    words = text.split()
    return " ".join(map(_settle_full_stop, words, [*words[1:], ""]))


def _settle_full_stop(word: str, following: str) -> str:
    """Initials lose their stops, an abbreviation keeps its own, and the end of a sentence is split off."""
    stem = word[:-1]
    if not word.endswith(".") or not word.strip("."):
        return word
    if "." in stem and re.search(f"[{_LETTER}]", stem):
        return word.replace(".", "")
    if stem in ("v", "vs", "rev") or re.match("[a-z0-9]" if stem == "pp" else "[a-z]", following):
        return word
    return f"{stem} ."
