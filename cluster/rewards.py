"""The reward pool: actors that the driver owns and the workers ask without blocking."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import ray

from reelcap.base.errors import ReelcapError
from reelcap.cluster import NODE_ID

Reward = Callable[[Sequence[str], Sequence[str], Sequence[bool], Sequence[Sequence[str]]], np.ndarray]
# Fewer sentences than this are scored sooner than a second call is made.
MIN_SENTENCES_FOR_ACTOR = 32


class RewardActor:
    """Scores sentences. Each call carries a reference to the reward, so that a restarted actor finds it again.

    The reference is in a list, where Ray does not fetch it for every call.
    """

    reward: Reward | None = None

    def score(self, shared: list[Any], *samples: Any) -> np.ndarray:
        if self.reward is None:
            self.reward = ray.get(shared[0])
        return self.reward(*samples)


def _new_actor(**placement: Any) -> Any:
    """Start a reward actor. It reserves no CPU, so it never crowds out a worker."""
    return ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=3, **placement)(RewardActor).remote()


@dataclass
class RewardPool:
    """Ray restarts an actor that dies. If one is frozen or out of reach, a fallback on this node answers."""

    actors: list[Any]
    shared_reward: Any  # a reference into Ray's object store
    timeout: float  # seconds after which an actor counts as frozen
    next_actor: int = 0
    _overdue: dict[int, Any] = field(default_factory=dict)  # by actor, the call that it still owes
    _fallback: Any = None

    @classmethod
    def start(
        cls,
        reward: Reward,
        size: int,
        resources: Mapping[str, float] | None = None,
        timeout: float = 10,
        *,
        gpu: bool = False,
    ) -> Self:
        """Start `size` actors, spread over the nodes with `resources`. Stand-ins for lost ones get no GPU."""
        placement = {"resources": dict(resources or {}), "num_gpus": int(gpu), "scheduling_strategy": "SPREAD"}
        actors = [_new_actor(**placement) for _ in range(size)]
        return cls(actors, ray.put(reward), timeout)

    def submit(
        self, ids: Sequence[str], sentences: Sequence[str], ended: Sequence[bool], references: Sequence[Sequence[str]]
    ) -> Callable[[], np.ndarray]:
        """Divide the sentences among the actors, and return a function that waits for their rewards."""
        size = max(MIN_SENTENCES_FOR_ACTOR, math.ceil(len(ids) / len(self.actors)))
        last_rows = {clip_id: row for row, clip_id in enumerate(ids)}
        starts, reach = [0], 0
        for row, clip_id in enumerate(ids):
            # A reward may compare a clip's samples, and a clip can be in a batch twice where an epoch ends.
            if row - starts[-1] >= size and row > reach:
                starts.append(row)
            reach = max(reach, last_rows[clip_id])
        parts = map(slice, starts, [*starts[1:], len(ids)])
        results = [
            self._submit_part([self.shared_reward], ids[part], sentences[part], ended[part], references[part])
            for part in parts
        ]
        return lambda: np.concatenate([result() for result in results])

    def warm_up(self) -> list[Any]:
        """Have every actor fetch the reward, and load its tables, models and JVM now. Returns the calls."""
        return [actor.score.remote([self.shared_reward], [], [], [], []) for actor in self.actors]

    @staticmethod
    def check(calls: list[Any]) -> None:
        """Remove the calls that have ended, and raise the `ReelcapError` of one, such as a table that it cannot see."""
        for call in ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else ():
            calls.remove(call)
            try:
                ray.get(call)
            except ray.exceptions.RayError as error:  # any other fault is met again, and handled, in a step
                if isinstance(cause := getattr(error, "cause", None), ReelcapError):
                    raise ReelcapError(f"a reward actor cannot work: {cause}") from None

    def restart_here(self, number: int) -> None:
        """Replace an actor whose node is out of reach by one on this node."""
        ray.kill(self.actors[number])
        self.actors[number] = _new_actor(label_selector={NODE_ID: ray.get_runtime_context().get_node_id()})

    def close(self) -> None:
        for actor in filter(None, [*self.actors, self._fallback]):
            ray.kill(actor)

    def _submit_part(self, *arguments: object) -> Callable[[], np.ndarray]:
        number, self.next_actor = self.next_actor % len(self.actors), self.next_actor + 1
        if number in self._overdue:
            if not ray.wait([self._overdue[number]], timeout=0)[0]:
                by_fallback = self._fallback.score.remote(*arguments)
                return lambda: ray.get(by_fallback)
            del self._overdue[number]
        call, deadline = self.actors[number].score.remote(*arguments), time.monotonic() + self.timeout

        def result() -> np.ndarray:
            with suppress(ray.exceptions.GetTimeoutError, ray.exceptions.RayActorError):
                return ray.get(call, timeout=max(0, deadline - time.monotonic()))
            self._overdue[number] = call
            self._fallback = self._fallback or _new_actor(
                label_selector={NODE_ID: ray.get_runtime_context().get_node_id()}
            )
            again = self._fallback.score.remote(*arguments)
            with suppress(ray.exceptions.RayActorError):
                return ray.get(ray.wait([call, again])[0][0])
            return ray.get(again)

        return result
