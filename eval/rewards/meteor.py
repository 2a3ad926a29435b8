"""METEOR of single sentences for a long-lived process: one JVM that is replaced when it fails, and a cache."""

import atexit
import os
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.eval.metrics.jvm import Jvm, JvmFailure
from reelcap.eval.metrics.meteor import MeteorUnavailable, ask_scores, meteor_command
from reelcap.eval.text.meteor import normalize_for_meteor

ATTEMPTS = 3
CACHE_SIZE = 100_000
STARTUP_TIMEOUT = 180.0
ANSWER_TIMEOUT = 30.0


class SentenceMeteor:
    """Scores tokenised English sentences from 0 to 1. `references` maps a clip's id to its tokenised sentences."""

    def __init__(self, references: Mapping[str, Sequence[str]]) -> None:
        # The best reference decides, so a repeated one adds nothing.
        self._references = {
            clip_id: tuple(dict.fromkeys(map(normalize_for_meteor, texts))) for clip_id, texts in references.items()
        }
        self._cache: OrderedDict[tuple[str, str], float] = OrderedDict()

    def score(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        pairs = list(zip(ids, map(normalize_for_meteor, sentences), strict=True))
        server = process_server(os.getpid())
        with server.lock:
            new = [pair for pair in dict.fromkeys(pairs) if pair not in self._cache]
            scores = server.score([text for _, text in new], [self._references[clip_id] for clip_id, _ in new])
            self._cache.update(zip(new, scores, strict=True))
            result = np.array([self._cache[pair] for pair in pairs])
            for pair in pairs:
                self._cache.move_to_end(pair)
            while len(self._cache) > CACHE_SIZE:
                self._cache.popitem(last=False)
        return result


class MeteorServer:
    """Scores normalised text. The first request starts the JVM, and an empty one does not wait for it to load."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.jvm: Jvm | None = None

    def score(self, sentences: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
        for _ in range(ATTEMPTS):
            try:
                self.jvm = self.jvm or Jvm([*meteor_command("en"), "-lower"], STARTUP_TIMEOUT, ANSWER_TIMEOUT)
                return ask_scores(self.jvm, sentences, references)[:-1] if sentences else []
            except (JvmFailure, MeteorUnavailable) as failure:
                reason = failure
                self.stop()
            except BaseException:
                # The next request would read this one's answers.
                self.stop()
                raise
        raise ReelcapError(
            f"The METEOR reward failed {ATTEMPTS} times in a row: {reason}. "
            "Check that every node has Java and 2 GB of free memory, or leave meteor out of the reward."
        )

    def stop(self) -> None:
        if self.jvm:
            self.jvm.close()
        self.jvm = None


@cache
def process_server(pid: int) -> MeteorServer:
    """The one server of this process. A forked child must not use its parent's."""
    server = MeteorServer()
    atexit.register(lambda: server.stop() if os.getpid() == pid else None)
    return server
