"""One optimiser step through DeepSpeed, on a process group that is already up."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed, nn

from reelcap.base.errors import ReelcapError
from reelcap.models.batch import Batch
from reelcap.models.policy import Policy
from reelcap.models.precision import Precision, autocast
from reelcap.training.config.recipe import Recipe, StageConfig
from reelcap.training.engine.deepspeed_internals import import_deepspeed
from reelcap.training.engine.timer import StepTimer
from reelcap.training.engine.zero import ZeroState, deepspeed_settings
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
    """Puts a whole objective, its rollout included, inside the engine's forward pass.

    ZeRO 3 gathers its weights as one unit, so workers whose sentences end at different times never wait for each other.
    """

    def __init__(self, policy: Policy, objective: Objective, precision: Precision) -> None:
        super().__init__()
        self.policy, self.objective, self.precision = policy, objective, precision

    def forward(self, anchor: Tensor, batch: Batch, share: _Share) -> Tensor:
        """This worker's loss. `sums` is left with each mean's weight, total and count over all workers.

        Totals are divided by the global count, so workers may hold unequal shares. DeepSpeed averages gradients over
        workers, which the factor of the world size undoes.
        """
        # ZeRO 3 takes the gradients when that of the input arrives. Autograd visits the earliest operation last.
        loss = anchor * 0
        with autocast(self.precision, anchor.device):
            means = self.objective.loss(self.policy, batch, self.objective.rollout(self.policy, batch))
        parts = [torch.as_tensor(part, device=anchor.device) for mean in means.values() for part in mean[:2]]
        summed = torch.stack([part.detach().float() for part in parts]).view(-1, 2)
        distributed.all_reduce(summed)
        self.sums = {}
        for (name, mean), (total, items) in zip(means.items(), summed.tolist(), strict=True):
            self.sums[name] = mean.weight, total, items
            if mean.weight:
                weight = mean.weight * (share.tokens if mean.per_token else share.clips)
                loss = loss + mean.total * (weight * distributed.get_world_size() / max(items, 1))
        return loss


class Engine:
    def __init__(
        self, policy: Policy, objective: Objective, config: StageConfig, recipe: Recipe, timer: StepTimer
    ) -> None:
        self.policy, self.config, self._device, self._fp16 = policy, config, policy.device, recipe.precision == "fp16"
        self.loss_scale, self._timer = FIRST_LOSS_SCALE, timer
        weights = {name: weight for name, weight in policy.named_parameters() if weight.requires_grad}
        alike = defaultdict(list)
        scales = {w: recipe.part(name).lr_scale for name, part in policy.parts().items() for w in part.parameters()}
        for weight in weights.values():
            alike[scales.get(weight, 1.0), config.weight_decay * (weight.ndim > 1)].append(weight)
            if self._fp16:
                weight.register_hook(self._unscale)
        groups = [{"params": ws, "lr_scale": scale, "weight_decay": decay} for (scale, decay), ws in alike.items()]
        self._optimizer = (
            torch.optim.SGD(groups, config.lr, fused=True)
            if config.optimizer == "sgd"
            else torch.optim.AdamW(groups, config.lr, betas=(0.9, config.beta2), fused=True)
        )
        self._forward = _Forward(policy, objective, recipe.precision)
        deepspeed = import_deepspeed(self._device)
        deepspeed.utils.set_z3_leaf_module(self._forward, True)
        count = sum(weight.numel() for weight in weights.values())
        settings = deepspeed_settings(recipe.deepspeed, config.clip_norm, count, self._device)
        self._engine = deepspeed.initialize(model=self._forward, optimizer=self._optimizer, config=settings)[0]
        self.zero_state = ZeroState(self._engine, self._optimizer, weights)

    def step(self, batches: Sequence[Batch], step: int, seeds: Sequence[int]) -> dict[str, float]:
        """Take one pass for each batch, then one update. A step that overflows in fp16 is repeated, never skipped."""
        rate = learning_rate(self.config, step)
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["lr_scale"]
        self.policy.train(self.config.dropout)
        if self._fp16 and (step + 1) % LOSS_SCALE_DOUBLES_EVERY == 0:
            self.loss_scale *= 2
        while True:
            metrics = self._accumulate(batches, seeds)
            if not math.isfinite(total := metrics["loss/total"]):
                raise ReelcapError(f"the loss became {total} at step {step + 1} of its stage: lower the learning rate")
            with self._timer.part("optimiser"):
                updated = self._update()
            if updated:
                return metrics | {"lr": rate} | ({"loss_scale": self.loss_scale} if self._fp16 else {})
            if not self._fp16 or self.loss_scale <= 1:
                raise ReelcapError(f"the gradients overflowed at step {step + 1} of its stage: lower the learning rate")
            self.loss_scale /= 2

    def close(self) -> None:
        self._engine.destroy()

    def _accumulate(self, batches: Sequence[Batch], seeds: Sequence[int]) -> dict[str, float]:
        self._overflow = torch.zeros((), device=self._device)
        factor = len(batches) * (self.loss_scale if self._fp16 else 1)  # DeepSpeed averages over the passes too
        passes = []
        for batch, seed, share in zip(batches, seeds, self._shares(batches), strict=True):
            torch.manual_seed(seed)
            self._engine.set_gradient_accumulation_boundary(batch is batches[-1])
            with self._timer.part("forward"):
                loss = self._engine(torch.zeros((), device=self._device, requires_grad=True), batch, share)
            with self._timer.part("backward"):
                self._engine.backward(loss * factor)
            del loss  # its graph holds the kernels' activations
            passes.append(self._forward.sums)
            if batch is not batches[-1]:
                self._engine.step()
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

    def _update(self) -> bool:
        """Update the weights, unless the gradients overflowed, and say which. ZeRO 1 to 3 check that themselves."""
        if self._fp16 and not self._engine.zero_optimization():
            distributed.all_reduce(self._overflow)
            if self._overflow:
                self._engine.zero_grad()
                return False
        self._engine.step()
        return self._engine.was_step_applied()

    def _unscale(self, gradient: Tensor) -> Tensor:
        """Before DeepSpeed sees it: with its own scaler for autocast, ZeRO clips gradients that are still scaled."""
        self._overflow += ~gradient.isfinite().all()
        return gradient / self.loss_scale
