"""The reward pool: actors that the driver owns and the workers ask without blocking. Actors never import PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import ray

Reward = Callable[[Sequence[str], Sequence[str], Sequence[bool]], np.ndarray]
# Fewer sentences than this are scored sooner than a second call is made.
MIN_SENTENCES_FOR_ACTOR = 32


class RewardActor:
    """Each call names the reward, so a restarted actor finds it again. In a list, Ray leaves the reference unread."""

    reward: Reward | None = None

    def score(
        self, shared: list[Any], ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool]
    ) -> np.ndarray:
        if self.reward is None:
            self.reward = ray.get(shared[0])
        return self.reward(ids, sentences, ended)


@dataclass
class RewardPool:
    actors: list[Any]
    shared_reward: Any  # a reference into Ray's object store
    turn: int = 0  # the next actor to ask

    @classmethod
    def start(cls, reward: Reward, size: int) -> Self:
        """Actors on one node share the reward's arrays. They reserve no CPU, so they never crowd out a worker."""
        actor_class = ray.remote(num_cpus=0, max_restarts=3, max_task_retries=3)(RewardActor)
        return cls([actor_class.remote() for _ in range(size)], ray.put(reward))

    def submit(self, ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool]) -> Callable[[], np.ndarray]:
        size = max(MIN_SENTENCES_FOR_ACTOR, -(-len(ids) // len(self.actors)))
        answers = []
        for start in range(0, len(ids), size):
            part = slice(start, start + size)
            actor = self.actors[self.turn % len(self.actors)]
            answers.append(actor.score.remote([self.shared_reward], ids[part], sentences[part], ended[part]))
            self.turn += 1
        return lambda: np.concatenate(ray.get(answers))

    def warm_up(self, clip_id: str) -> None:
        """Have every actor load its compiled code now, so that the first step does not wait for that."""
        for actor in self.actors:
            actor.score.remote([self.shared_reward], [clip_id], [""], [True])

    def stop(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
