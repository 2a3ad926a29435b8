"""The reward pool: actors that the driver owns and the workers ask without blocking. Actors never import PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import ray

from reelcap.cluster import NODE_ID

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


def _new_actor(**placement: Any) -> Any:
    """It reserves no CPU, so it never crowds out a worker."""
    return ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=3, **placement)(RewardActor).remote()


@dataclass
class RewardPool:
    """Ray restarts an actor that dies. For one that is frozen or out of reach, a spare on the asking node stands in."""

    actors: list[Any]
    shared_reward: Any  # a reference into Ray's object store
    patience: float
    turn: int = 0  # the next actor to ask
    _overdue: dict[int, Any] = field(default_factory=dict)  # by actor, the call that it still owes
    _spare: Any = None

    @classmethod
    def start(
        cls, reward: Reward, size: int, resources: Mapping[str, float] | None = None, patience: float = 10
    ) -> Self:
        """Actors on one node share the reward's arrays."""
        actors = [_new_actor(resources=dict(resources or {}), scheduling_strategy="SPREAD") for _ in range(size)]
        return cls(actors, ray.put(reward), patience)

    def submit(self, ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool]) -> Callable[[], np.ndarray]:
        size = max(MIN_SENTENCES_FOR_ACTOR, -(-len(ids) // len(self.actors)))
        parts = (slice(start, start + size) for start in range(0, len(ids), size))
        answers = [self._ask([self.shared_reward], ids[part], sentences[part], ended[part]) for part in parts]
        return lambda: np.concatenate([answer() for answer in answers])

    def warm_up(self) -> None:
        """Have every actor load its compiled code now, so that the first step does not wait for that."""
        for actor in self.actors:
            actor.score.remote([self.shared_reward], [], [], [])

    def close(self) -> None:
        for actor in filter(None, [*self.actors, self._spare]):
            ray.kill(actor)

    def _ask(self, *question: object) -> Callable[[], np.ndarray]:
        number, self.turn = self.turn % len(self.actors), self.turn + 1
        if number in self._overdue:
            if not ray.wait([self._overdue[number]], timeout=0)[0]:
                by_spare = self._spare.score.remote(*question)
                return lambda: ray.get(by_spare)
            del self._overdue[number]
        call = self.actors[number].score.remote(*question)

        def answer() -> np.ndarray:
            if ray.wait([call], timeout=self.patience)[0]:
                return ray.get(call)
            self._overdue[number] = call
            self._spare = self._spare or _new_actor(label_selector={NODE_ID: ray.get_runtime_context().get_node_id()})
            return ray.get(ray.wait([call, self._spare.score.remote(*question)])[0][0])

        return answer
