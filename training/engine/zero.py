"""What differs between ZeRO stages in a step: the backward pass, the update, and who holds Adam's state."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor, distributed, nn

from reelcap.models.shares import Piece, piece_of
from reelcap.training.config.recipe import Recipe
from reelcap.training.engine.deepspeed_internals import import_deepspeed, link_optimizer_state, optimizer_fragment
from reelcap.training.engine.sharding import Sharding, values_of

_MOMENTS = ("exp_avg", "exp_avg_sq")
_LARGEST_BUCKET = 50_000_000  # by default each of DeepSpeed's takes 2 GB, however small the model


class Zero(Protocol):
    """Gradients are averaged over the workers and over a step's passes. All workers call each method together."""

    loss_scale: float  # what the loss has been multiplied by

    def take_pass(self, is_last: bool) -> Any:
        """A context for one forward and backward pass. It gives a function for each."""

    def update(self) -> bool:
        """Clip the gradients and update the weights, unless the gradients overflowed, and say which."""

    def moment(self, weight: Tensor, key: str) -> Piece | None:
        """A view of as much of one of Adam's moments as this worker holds."""

    def close(self) -> None: ...


class DeepSpeedZero:
    """Stages 0 to 2, where every worker holds all the weights."""

    def __init__(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, recipe: Recipe, clip_norm: float, device: torch.device
    ) -> None:
        config, weights = recipe.deepspeed, [weight for weight in model.parameters() if weight.requires_grad]
        self._optimizer, self._stage, self._fp16 = optimizer, config.zero, recipe.precision == "fp16"
        self.loss_scale, self._overflow = 1.0, torch.zeros((), device=device)
        for weight in weights if self._fp16 else ():
            weight.register_hook(self._unscale)
        bucket = min(sum(weight.numel() for weight in weights), _LARGEST_BUCKET)
        zero: dict[str, Any] = {"stage": config.zero, "reduce_bucket_size": bucket, "allgather_bucket_size": bucket}
        if config.offload != "none":
            zero["offload_optimizer"] = {"device": "cpu", "pin_memory": device.type == "cuda"}
        settings = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": config.accumulate,
            "gradient_clipping": clip_norm,
            **({"zero_optimization": zero} if config.zero else {}),
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's own needs a compiler; PyTorch's fused one is as good
        }
        self._engine = import_deepspeed(device).initialize(model=model, optimizer=optimizer, config=settings)[0]
        if _create_state(optimizer) and config.zero:
            link_optimizer_state(self._engine)

    @contextmanager
    def take_pass(self, is_last: bool) -> Iterator[tuple[Callable[..., Tensor], Callable[[Tensor], object]]]:
        self._engine.set_gradient_accumulation_boundary(is_last)
        yield self._engine, self._engine.backward
        if not is_last:
            self._engine.step()

    def update(self) -> bool:
        if self._fp16 and not self._stage:  # the other stages check for themselves
            distributed.all_reduce(self._overflow)
            if self._overflow:
                self._overflow.zero_()
                self._engine.zero_grad()
                return False
        self._engine.step()
        return self._engine.was_step_applied()

    def moment(self, weight: Tensor, key: str) -> Piece | None:
        return optimizer_fragment(weight, key) if self._stage else piece_of(self._optimizer.state[weight][key])

    def close(self) -> None:
        self._engine.destroy()

    def _unscale(self, gradient: Tensor) -> Tensor:
        """Before DeepSpeed sees it: with its own scaler for autocast, ZeRO clips gradients that are still scaled."""
        self._overflow += ~gradient.isfinite().all()
        return gradient / self.loss_scale


class ShardedZero:
    """Stage 3, where the optimiser is given this worker's shares of the weights."""

    def __init__(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, recipe: Recipe, clip_norm: float, sharding: Sharding
    ) -> None:
        self._model, self._optimizer, self._sharding, self._clip_norm = model, optimizer, sharding, clip_norm
        self.loss_scale, self._count = 1.0, recipe.deepspeed.accumulate * sharding.world
        self._gradients: list[Tensor] = []
        for group in optimizer.param_groups:
            for share in group["params"]:
                share.grad = torch.zeros_like(share)
                self._gradients.append(share.grad)
        _create_state(optimizer)

    @contextmanager
    def take_pass(self, is_last: bool) -> Iterator[tuple[Callable[..., Tensor], Callable[[Tensor], object]]]:
        with self._sharding.running():
            yield self._model, Tensor.backward

    def update(self) -> bool:
        squares = nn.utils.get_total_norm(self._gradients).double().square().to(self._sharding.device)
        distributed.all_reduce(squares)
        factor = 1 / (self._count * self.loss_scale)
        norm = squares.sqrt().item() * factor
        if is_finite := norm < torch.inf:
            clipping = min(1.0, self._clip_norm / (norm + 1e-6)) if self._clip_norm else 1.0
            torch._foreach_mul_(self._gradients, factor * clipping)
            self._optimizer.step()
        self._optimizer.zero_grad(set_to_none=False)
        return is_finite

    def moment(self, weight: Tensor, key: str) -> Piece:
        return piece_of(weight, self._optimizer.state[values_of(weight)][key])

    def close(self) -> None:
        self._sharding.close()


def optimizer_state(
    zero: Zero, optimizer: torch.optim.Optimizer, groups: Mapping[str, tuple[Tensor, int]]
) -> dict[str, Piece]:
    """Views of as much of Adam's state as this worker holds. `groups` has each weight, and the number of its group."""
    pieces: dict[str, Piece] = {}
    for name, (weight, group) in groups.items() if optimizer.state else ():
        pieces |= {f"{name}/{key}": piece for key in _MOMENTS if (piece := zero.moment(weight, key))}
        state = optimizer.state.get(values_of(weight)) or optimizer.state[optimizer.param_groups[group]["params"][0]]
        pieces[f"{name}/step"] = piece_of(state["step"])
    return pieces


def _create_state(optimizer: torch.optim.Optimizer) -> bool:
    """Adam would do so in its first step, which is too late to read a checkpoint into. Returns whether there is any."""
    for group in optimizer.param_groups if isinstance(optimizer, torch.optim.AdamW) else ():
        for tensor in group["params"]:
            moments = {key: torch.zeros_like(tensor) for key in _MOMENTS}
            optimizer.state[tensor] = {"step": torch.zeros((), device=tensor.device), **moments}
    return bool(optimizer.state)
