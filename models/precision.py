"""Choosing the device and the arithmetic from the hardware."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import torch

Precision = Literal["auto", "fp32", "bf16", "fp16"]
NARROW = 256  # below this width, a CPU spends more on setting up a 16-bit product than it saves


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    """`auto` takes bf16 only where the hardware computes it; emulated, it is many times slower than fp32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    """Matrix products in the chosen precision, while the weights stay fp32."""
    if precision == "fp16":
        return torch.autocast(device.type, torch.float16)
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(precision, device))


def fp32_if_narrow(width: int) -> AbstractContextManager[object]:
    """For the many small products of one time step. It does not affect a GPU."""
    return (
        torch.autocast("cpu", enabled=False) if width < NARROW and torch.is_autocast_enabled("cpu") else nullcontext()
    )


def cast_frozen(module: torch.nn.Module, precision: Precision, device: torch.device) -> torch.dtype:
    """Keep the frozen weights in the type that they compute in, and return it. Autocast would cast them at each use."""
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16 if uses_bf16(precision, device) else torch.float32
    for weight in module.parameters():
        if not weight.requires_grad:
            weight.data = weight.data.to(dtype)
    return dtype
