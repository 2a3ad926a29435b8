"""Giving a GPU to a tower that a run's first weights come from. They are made on the driver, which often has none."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial

from torch import Tensor

from reelcap.cluster.fanout import fan_out
from reelcap.cluster.plan import Plan
from reelcap.models.towers import LoadTower, run_here, running_towers
from reelcap.training.config.recipe import ClusterConfig


def towers_on_gpu(config: ClusterConfig, plans: Sequence[Plan]) -> AbstractContextManager[None]:
    """Use the kind of device that the workers will. `plans` is empty if the cluster will be reelcap's own.

    The job must hold no GPU during the block, or the tower might wait for ever.
    """
    if any(plan.gpu for plan in plans):
        return running_towers(_on_an_actor)
    return running_towers(partial(run_here, use_gpu=not plans and config.device != "cpu"))


def _on_an_actor(load: LoadTower, jobs: Mapping[int, Tensor], finished: Callable[[int, Tensor], None]) -> None:
    """The tower's weights travel with `load`, so the node needs no download."""
    fan_out(partial(load, True), jobs, 1, finished)
