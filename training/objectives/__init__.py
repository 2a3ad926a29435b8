"""The Objective interface: what a stage minimises."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from reelcap.models.batch import Batch, Loss
from reelcap.models.policy import Policy


class Mean(NamedTuple):
    """One worker's part of a mean. The loss is the weighted sum of the means; those of weight 0 are only logged."""

    total: Tensor | float
    items: Tensor | float
    weight: float = 0.0
    per_token: bool = False  # of the references; this weighs it when a step has several passes


class Objective(ABC):
    def rollout(self, policy: Policy, batch: Batch) -> Any:
        """Generate whatever the loss needs. Generation records no gradients."""
        return None

    def start_step(self) -> None:  # noqa: B027
        """Called before a step's passes, and again if they are repeated."""

    def finish_step(self) -> None:  # noqa: B027
        """Called by all workers together, once the weights have changed."""

    @abstractmethod
    def loss(self, policy: Policy, batch: Batch, rollout: Any) -> dict[str, Mean]:
        """Return sums and counts by metric name. The engine turns them into means over all workers."""


class Supervised(Objective):
    """The policy's own losses on the references: cross-entropy, or those of a stage that the model brings."""

    def __init__(self, stage: str) -> None:
        self.stage = stage

    def loss(self, policy: Policy, batch: Batch, rollout: None) -> dict[str, Mean]:
        return loss_means(policy.losses(batch, self.stage), batch)


def loss_means(losses: Mapping[str, Loss], batch: Batch) -> dict[str, Mean]:
    means = {}
    for name, (weight, values) in losses.items():
        per_token = values.ndim == 2
        counted = batch.loss_mask if per_token else batch.has_references
        means[f"loss/{name}"] = Mean((values * counted).sum(), counted.sum(), weight, per_token)
    return means
