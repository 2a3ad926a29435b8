"""Choosing the device and the arithmetic from the hardware."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from reelcap.models.shares import cast

Precision = Literal["auto", "fp32", "bf16", "fp16"]
NARROW = 256  # below this width, a CPU spends more on setting up a 16-bit product than it saves


def best_device() -> torch.device:
    """The GPU, unless there is none or it is older than any that this build of torch has kernels for."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    major, minor = torch.cuda.get_device_capability()
    oldest = min(map(int, re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))), default=0)
    return torch.device("cuda" if 10 * major + minor >= oldest else "cpu")


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    """`auto` takes bf16 only where the hardware computes it; emulated, it is many times slower than fp32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    """Matrix products in the chosen precision, while the weights stay fp32.

    On a GPU it also turns off cuDNN's attention, which builds a plan for each new shape, and so at every token. That
    holds for the whole process, because a block that is recomputed in the backward pass must pick the same kernel.
    """
    if device.type == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)
    if precision == "fp16":
        return torch.autocast(device.type, torch.float16)
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(precision, device))


def fp32_if_narrow(width: int) -> AbstractContextManager[object]:
    """For the many small products of one time step. It does not affect a GPU."""
    return (
        torch.autocast("cpu", enabled=False) if width < NARROW and torch.is_autocast_enabled("cpu") else nullcontext()
    )


def keep_in_fp32(model: Any) -> None:
    """Exempt from fp16 autocast the layers that transformers keeps in fp32, such as T5's, whose outputs pass 65,504."""
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and name.rpartition(".")[2] in model._keep_in_fp32_modules:
            layer.forward = partial(_without_fp16, layer.forward)  # type: ignore[method-assign]


def _without_fp16(forward: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    kind = values.device.type
    if not torch.is_autocast_enabled(kind) or torch.get_autocast_dtype(kind) is not torch.float16:
        return forward(values)
    with torch.autocast(kind, enabled=False):
        return forward(values.float())


def cast_frozen(module: torch.nn.Module, precision: Precision, device: torch.device) -> torch.dtype:
    """Keep the frozen weights in the type that they compute in, and return it. Autocast would cast them at each use."""
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16 if uses_bf16(precision, device) else torch.float32
    for weight in module.parameters():
        if not weight.requires_grad:
            cast(weight, dtype)
    return dtype
