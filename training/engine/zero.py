"""DeepSpeed's settings, and moving between its ZeRO partitions and whole tensors, which fit any number of workers."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from reelcap.training.config.recipe import DeepSpeedConfig
from reelcap.training.engine.deepspeed_internals import import_deepspeed, link_optimizer_state, master_weights

_MOMENTS = ("exp_avg", "exp_avg_sq")


def deepspeed_settings(config: DeepSpeedConfig, clip_norm: float, weights: int, device: torch.device) -> dict[str, Any]:
    bucket = min(weights, 50_000_000)  # by default each bucket takes 2 GB, however small the model
    zero: dict[str, Any] = {"stage": config.zero, "reduce_bucket_size": bucket, "allgather_bucket_size": bucket}
    if config.zero == 3:
        zero |= {"stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0}
    for part in {"none": (), "optimizer": ("optimizer",), "all": ("optimizer", "param")}[config.offload]:
        zero[f"offload_{part}"] = {"device": "cpu", "pin_memory": device.type == "cuda"}
    return {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": config.accumulate,
        "gradient_clipping": clip_norm,
        **({"zero_optimization": zero} if config.zero else {}),
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's own needs a compiler; PyTorch's fused one is as good
    }


class ZeroState:
    """Every worker must call each method, at the same time."""

    def __init__(self, engine: Any, optimizer: torch.optim.Optimizer, weights: Mapping[str, nn.Parameter]) -> None:
        self._engine, self._optimizer, self._weights = engine, optimizer, weights
        self._stage, self._deepspeed = engine.zero_optimization_stage(), import_deepspeed(engine.device)
        if self._stage and isinstance(optimizer, torch.optim.AdamW):
            self._create_state()

    def gathered_weights(self) -> AbstractContextManager[object]:
        """Within this, each worker may run the policy as often as it likes, whatever the others do."""
        if self._stage < 3:
            return nullcontext()
        return self._deepspeed.zero.GatheredParameters(list(self._engine.module.parameters()))

    def optimizer_state(self) -> dict[str, Tensor]:
        """Adam's state by weight name, on the first worker."""
        state = self._optimizer.state
        if not self._stage:
            return {f"{name}/{key}": value for name, w in self._weights.items() for key, value in state[w].items()}
        tensors: dict[str, Tensor] = {}
        if first := state.get(master_weights(self._engine)[0]):
            for name, weight in self._weights.items():
                moments = {key: self._deepspeed.utils.safe_get_full_optimizer_state(weight, key) for key in _MOMENTS}
                if distributed.get_rank() == 0:
                    tensors |= {f"{name}/{key}": value.cpu() for key, value in moments.items()}
                    tensors[f"{name}/step"] = first["step"]
        return tensors

    def load_optimizer_state(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore what `optimizer_state` gave, before the first step."""
        steps = [float(value) for name, value in tensors.items() if name.endswith("/step")]
        for flat in master_weights(self._engine) if self._stage and steps else ():
            self._optimizer.state[flat]["step"].fill_(max(steps))
        for stored_name, value in tensors.items():
            name, key = stored_name.split("/")
            weight = self._weights[name]
            if not self._stage:
                self._optimizer.state[weight][key] = value.to(weight.device, copy=True)
            elif key in _MOMENTS and self._stage < 3:
                self._deepspeed.utils.safe_set_full_optimizer_state(weight, value, key)
            elif key in _MOMENTS:  # here DeepSpeed's setter of whole tensors forgets the padding
                world = distributed.get_world_size()
                parts = F.pad(value.flatten(), (0, -value.numel() % world)).view(world, -1)
                self._deepspeed.utils.safe_set_local_optimizer_state(weight, parts[distributed.get_rank()], key)

    def _create_state(self) -> None:
        """Adam would do so in its first step, but ZeRO 1 and 2 then see the state of the first group alone."""
        for flat in master_weights(self._engine):
            moments = {key: torch.zeros_like(flat) for key in _MOMENTS}
            self._optimizer.state[flat] = {"step": torch.zeros((), device=flat.device), **moments}
        if self._stage < 3:
            link_optimizer_state(self._engine)
