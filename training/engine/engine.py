"""One optimiser step, on a process group that is already up."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed, nn

from reelcap.base.errors import ReelcapError
from reelcap.models.batch import Batch
from reelcap.models.policy import Policy
from reelcap.models.precision import Precision, autocast
from reelcap.models.shares import Piece
from reelcap.training.config.recipe import Recipe, StageConfig
from reelcap.training.engine.sharding import Sharding, values_of, wait_for_others
from reelcap.training.engine.timer import StepTimer
from reelcap.training.engine.zero import DeepSpeedZero, ShardedZero, Zero, optimizer_state
from reelcap.training.objectives import Objective

FIRST_LOSS_SCALE, LOSS_SCALE_DOUBLES_EVERY = 2.0**16, 1000


def learning_rate(config: StageConfig, step: int) -> float:
    """The rate of a stage's step, counted from 0."""
    warmed = min(1.0, (step + 1) / max(1, config.warmup))
    decayed = {
        "none": 1.0,
        "cosine": (1 + math.cos(math.pi * step / config.steps)) / 2,
        "steps": config.decay_factor ** (step // config.decay_every),
    }
    return config.lr * warmed * decayed[config.decay]


class _Share(NamedTuple):
    """What one pass holds of a step's clips and reference tokens."""

    clips: float = 1.0
    tokens: float = 1.0


class _Forward(nn.Module):
    """Puts a whole objective, its rollout included, inside the engine's forward pass."""

    def __init__(self, policy: Policy, objective: Objective, precision: Precision) -> None:
        super().__init__()
        self.policy, self.objective, self.precision = policy, objective, precision

    def forward(self, batch: Batch, share: _Share) -> Tensor:
        """This worker's loss. `sums` is left with each mean's weight, total and count over all workers.

        Totals are divided by the global count, so workers may hold unequal shares. Gradients are averaged over
        workers, which the factor of the world size undoes.
        """
        device = self.policy.device
        with autocast(self.precision, device):
            means = self.objective.loss(self.policy, batch, self.objective.rollout(self.policy, batch))
        parts = [torch.as_tensor(part, device=device) for mean in means.values() for part in mean[:2]]
        summed = torch.stack([part.detach().float() for part in parts]).view(-1, 2)
        wait_for_others()
        distributed.all_reduce(summed)
        self.sums, loss = {}, summed.new_zeros(())
        for (name, mean), (total, items) in zip(means.items(), summed.tolist(), strict=True):
            self.sums[name] = mean.weight, total, items
            if mean.weight:
                weight = mean.weight * (share.tokens if mean.per_token else share.clips)
                loss = loss + mean.total * (weight * distributed.get_world_size() / max(items, 1))
        return loss


class Engine:
    def __init__(
        self,
        policy: Policy,
        objective: Objective,
        config: StageConfig,
        recipe: Recipe,
        timer: StepTimer,
        sharding: Sharding | None = None,
    ) -> None:
        """ZeRO 3 needs the `sharding` that has divided the policy."""
        self.policy, self.config, self._fp16, self._sharding = policy, config, recipe.precision == "fp16", sharding
        self.loss_scale, self._timer = FIRST_LOSS_SCALE, timer
        alike: dict[tuple[float, float], dict[str, Tensor]] = defaultdict(dict)
        scales = {w: recipe.part(name).lr_scale for name, part in policy.parts().items() for w in part.parameters()}
        for name, weight in policy.named_parameters():
            if weight.requires_grad:
                alike[scales.get(weight, 1.0), config.weight_decay * (weight.ndim > 1)][name] = weight
        self._groups = {name: (own[name], group) for group, own in enumerate(alike.values()) for name in own}
        groups = [
            {"params": list(map(values_of, own.values())), "lr_scale": scale, "weight_decay": decay}
            for (scale, decay), own in alike.items()
        ]
        self._optimizer = (
            torch.optim.SGD(groups, config.lr, fused=True)
            if config.optimizer == "sgd"
            else torch.optim.AdamW(groups, config.lr, betas=(0.9, config.beta2), fused=True)
        )
        self._forward = _Forward(policy, objective, recipe.precision)
        common = self._forward, self._optimizer, recipe, config.clip_norm
        self._zero: Zero = ShardedZero(*common, sharding) if sharding else DeepSpeedZero(*common, policy.device)

    def step(
        self,
        batches: Sequence[Batch],
        step: int,
        seeds: Sequence[int],
        before_update: Callable[[], None] = lambda: None,
    ) -> dict[str, float]:
        """Take one pass for each batch, then one update. A step that overflows in fp16 is repeated, never skipped."""
        rate = learning_rate(self.config, step)
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["lr_scale"]
        self.policy.train(self.config.dropout)
        if self._fp16 and (step + 1) % LOSS_SCALE_DOUBLES_EVERY == 0:
            self.loss_scale *= 2
        while True:
            self._forward.objective.start_step()
            metrics = self._accumulate(batches, seeds)
            if not math.isfinite(total := metrics["loss/total"]):
                raise ReelcapError(f"the loss became {total} at step {step + 1} of its stage: lower the learning rate")
            with self._timer.part("checkpoint_wait"):
                before_update()
            with self._timer.part("optimiser"):
                updated = self._zero.update()
            if updated:
                self._forward.objective.finish_step()
                return metrics | {"lr": rate} | ({"loss_scale": self.loss_scale} if self._fp16 else {})
            if not self._fp16 or self.loss_scale <= 1:
                raise ReelcapError(f"the gradients overflowed at step {step + 1} of its stage: lower the learning rate")
            self.loss_scale /= 2

    def running(self) -> AbstractContextManager[object]:
        """Within this, which all workers enter together, each may run the policy as often as it likes."""
        return self._sharding.running() if self._sharding else nullcontext()

    def serving(self) -> AbstractContextManager[object]:
        """Within this, which all workers enter together, any may save the policy."""
        return self._sharding.serving() if self._sharding else nullcontext()

    def optimizer_state(self) -> dict[str, Piece]:
        """Views of as much of Adam's state as this worker holds, by weight name."""
        return optimizer_state(self._zero, self._optimizer, self._groups)

    def has_finite_weights(self) -> bool:
        own = torch.stack([values_of(weight).isfinite().all() for weight, _ in self._groups.values()])
        distributed.all_reduce(broken := (~own).sum().to(self.policy.device))
        return not broken

    def close(self) -> None:
        self._zero.close()

    def _accumulate(self, batches: Sequence[Batch], seeds: Sequence[int]) -> dict[str, float]:
        self._zero.loss_scale, passes = self.loss_scale if self._fp16 else 1, []
        for batch, seed, share in zip(batches, seeds, self._shares(batches), strict=True):
            torch.manual_seed(seed)
            with self._zero.take_pass(is_last=batch is batches[-1]) as (forward, backward):
                with self._timer.part("forward"):
                    loss = forward(batch, share)
                with self._timer.part("backward"):
                    backward(loss * (len(batches) * self._zero.loss_scale))  # gradients are averaged over the passes
                del loss  # its graph holds the kernels' activations
            passes.append(self._forward.sums)
        metrics = {"loss/total": 0.0}
        for name, (weight, *_) in passes[0].items():
            _, total, items = np.sum([sums[name] for sums in passes], 0).tolist()
            metrics[name] = total / max(items, 1)
            metrics["loss/total"] += weight and weight * metrics[name]
        return metrics

    def _shares(self, batches: Sequence[Batch]) -> list[_Share]:
        if len(batches) == 1:
            return [_Share()]
        counts = torch.stack([torch.stack([batch.has_references.sum(), batch.loss_mask.sum()]) for batch in batches])
        distributed.all_reduce(counts)
        return [_Share(*row) for row in (counts / counts.sum(0).clamp(min=1)).tolist()]
