"""One optimiser step through DeepSpeed, on a process group that is already up."""

import math
import os
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, distributed, nn

from reelcap.errors import ReelcapError
from reelcap.models.network import Network
from reelcap.models.precision import Precision, autocast
from reelcap.training.batches import Batch
from reelcap.training.objectives import Mean, Objective
from reelcap.training.recipe import Recipe, StageConfig


def learning_rate(config: StageConfig, step: int) -> float:
    """The rate of a stage's step, counted from 0."""
    warmed = min(1.0, (step + 1) / max(1, config.warmup))
    decayed = {
        "none": 1.0,
        "cosine": (1 + math.cos(math.pi * step / config.steps)) / 2,
        "steps": config.decay_factor ** (step // config.decay_every),
    }
    return config.lr * warmed * decayed[config.decay]


def import_deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type  # read once, at import
    os.environ["LOCAL_RANK"] = str(device.index or 0)  # DeepSpeed takes this as the number of its device
    import deepspeed

    # On a CPU, DeepSpeed would spend over a minute compiling a shared-memory collective that gloo makes unnecessary.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed


class _Forward(nn.Module):
    """Puts a whole objective, sampling included, inside the engine's forward pass."""

    def __init__(self, network: Network, objective: Objective, precision: Precision) -> None:
        super().__init__()
        self.network, self.objective, self.precision = network, objective, precision

    def forward(self, batch: Batch) -> Tensor:
        with autocast(self.precision, self.network.device):
            means = self.objective(self.network, batch)
        loss, self.metrics = _reduce(means, self.network.device)
        return loss


def _reduce(means: dict[str, Mean], device: torch.device) -> tuple[Tensor, dict[str, float]]:
    """This worker's loss, and every mean over all workers.

    Sums are divided by the global count, so workers may hold unequal shares. DeepSpeed averages gradients over workers,
    which the factor of the world size undoes.
    """
    parts = [torch.as_tensor(part, device=device).detach().float() for mean in means.values() for part in mean[:2]]
    summed = torch.stack(parts).view(-1, 2)
    distributed.all_reduce(summed)
    loss, metrics = torch.zeros((), device=device), {"loss/total": 0.0}
    for (name, mean), (total, items) in zip(means.items(), summed.tolist(), strict=True):
        metrics[name] = total / max(items, 1)
        if mean.weight:
            metrics["loss/total"] += mean.weight * metrics[name]
            loss = loss + mean.total * (mean.weight * distributed.get_world_size() / max(items, 1))
    return loss, metrics


class Engine:
    def __init__(self, network: Network, objective: Objective, config: StageConfig, recipe: Recipe) -> None:
        self.config = config
        self._weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        alike = defaultdict(list)
        for name, weight in self._weights.items():
            scale = recipe.encoder.lr_scale if name.startswith("encoder.") else 1.0
            alike[scale, config.weight_decay * (weight.ndim > 1)].append(weight)
        groups = [{"params": ws, "lr_scale": scale, "weight_decay": decay} for (scale, decay), ws in alike.items()]
        self._optimizer = (
            torch.optim.SGD(groups, config.lr)
            if config.optimizer == "sgd"
            else torch.optim.AdamW(groups, config.lr, betas=(0.9, config.beta2), fused=True)
        )
        self._forward = _Forward(network, objective, recipe.precision)
        settings = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": config.clip_norm}
        self._engine = import_deepspeed(network.device).initialize(
            model=self._forward, optimizer=self._optimizer, config=settings
        )[0]

    def step(self, batch: Batch, step: int) -> dict[str, float]:
        rate = learning_rate(self.config, step)
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["lr_scale"]
        self._forward.network.train(self.config.dropout)
        loss = self._engine(batch)
        if not math.isfinite(total := self._forward.metrics["loss/total"]):
            raise ReelcapError(f"the loss became {total} at step {step + 1} of its stage: lower the learning rate")
        self._engine.backward(loss)
        self._engine.step()
        return self._forward.metrics | {"lr": rate}

    def optimizer_state(self) -> dict[str, Tensor]:
        """Adam's state by weight name, which holds for any number of workers."""
        state = self._optimizer.state
        return {f"{name}/{key}": value for name, w in self._weights.items() for key, value in state[w].items()}

    def load_optimizer_state(self, tensors: dict[str, Tensor]) -> None:
        for stored_name, value in tensors.items():
            name, key = stored_name.split("/")
            weight = self._weights[name]
            self._optimizer.state[weight][key] = value.to(weight.device, copy=True)
