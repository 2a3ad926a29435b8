"""Translating chunks of sentences in actors, each of which loads the translator once."""

from collections.abc import Callable, Mapping
from typing import Any

import ray

from reelcap.cluster.plan import local_cores
from reelcap.cluster.session import is_embedded, ray_session
from reelcap.errors import ReelcapError

# Each actor holds a whole model, so more than this many must be asked for.
DEFAULT_CPU_WORKERS = 4


class TranslationActor:
    """It loads on first use, so a restarted actor loads again."""

    def __init__(self, load: Callable[[], Any], threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self.load = load
        self.translator: Any = None

    def translate(self, sentences: list[str]) -> list[str] | ReelcapError:
        """A mistake is returned: raised, it would reach the driver inside a traceback."""
        try:
            if self.translator is None:
                self.translator = self.load()
            return self.translator.translate(sentences)
        except ReelcapError as error:
            return error


def plan_actors(workers: int | None, chunks: int, cpus: int, gpus: int) -> int:
    """Never more than there are chunks to translate, or devices to hold them."""
    return max(1, min(workers or gpus or DEFAULT_CPU_WORKERS, gpus or cpus, chunks))


def translate_chunks(
    load: Callable[[], Any],
    chunks: Mapping[int, list[str]],
    workers: int | None,
    finished: Callable[[int, list[str]], None],
) -> None:
    """Call `finished` with each chunk's number and translations as they arrive. `load` returns a translator."""
    embedded = is_embedded()
    with ray_session(max(workers or 1, local_cores())):
        cpus, gpus = (int(ray.cluster_resources().get(name, 0)) for name in ("CPU", "GPU"))
        count = plan_actors(workers, len(chunks), cpus, gpus)
        threads = max(1, local_cores() // count) if embedded else 1
        remote = ray.remote(num_cpus=0 if gpus else 1, num_gpus=min(gpus, 1), max_restarts=2, max_task_retries=2)
        actors: list[Any] = [remote(TranslationActor).remote(load, threads) for _ in range(count)]
        try:
            _deal(actors, chunks, finished)
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
            raise ReelcapError(
                "a translating worker died, perhaps for lack of memory: run the command again with fewer --workers"
            ) from None
        finally:
            for actor in actors:
                ray.kill(actor)


def _deal(actors: list[Any], chunks: Mapping[int, list[str]], finished: Callable[[int, list[str]], None]) -> None:
    """An actor gets a chunk when it is free, so one that the cluster has no room for holds nothing up."""
    waiting, left = list(reversed(list(chunks))), len(chunks)
    calls: dict[Any, tuple[Any, int | None]] = {actor.__ray_ready__.remote(): (actor, None) for actor in actors}
    while left:
        (call,), _ = ray.wait(list(calls))
        (actor, number), answer = calls.pop(call), ray.get(call)
        if isinstance(answer, ReelcapError):
            raise answer
        if waiting:
            following = waiting.pop()
            calls[actor.translate.remote(chunks[following])] = actor, following
        if number is not None:
            finished(number, answer)
            left -= 1
