"""Where a frozen pretrained tower runs before training: for a new model's first weights, or for the pictures."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

# Takes whether to use a GPU if there is one, and returns the function from tokens or frames to vectors.
LoadTower = Callable[[bool], Callable[[Tensor], Tensor]]
# Runs a tower on each of some numbered batches, and hands each one's number and vectors to a function.
RunTower = Callable[[LoadTower, Mapping[int, Tensor], Callable[[int, Tensor], None]], None]


def run_here(
    load: LoadTower, jobs: Mapping[int, Tensor], finished: Callable[[int, Tensor], None], use_gpu: bool = False
) -> None:
    embed = load(use_gpu)
    for number, tokens in jobs.items():
        finished(number, embed(tokens))


tower_runner: ContextVar[RunTower] = ContextVar("runner", default=run_here)


@contextmanager
def running_towers(runner: RunTower) -> Iterator[None]:
    """Within the block, `runner` runs the towers. Elsewhere they run on this process's CPU."""
    token = tower_runner.set(runner)
    try:
        yield
    finally:
        tower_runner.reset(token)
