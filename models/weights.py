"""Weights on disk, as safetensors."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, load_file, save
from torch import Tensor, nn

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location

_DEVICE_OR_MEMORY = re.compile(r"CUDA|NCCL|CPUAllocator")


def tensor_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    # The copy separates tied weights, which safetensors refuses to store.
    return save({name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()})


def read_tensors(path: Location) -> dict[str, Tensor]:
    try:
        return load_file(path) if isinstance(path, Path) else load(path.read_bytes())
    except (OSError, SafetensorError) as error:
        raise ReelcapError(f"{path} is missing or damaged: {error}") from None


@contextmanager
def fitting(path: Location) -> Iterator[None]:
    """Explain the RuntimeError with which a module refuses weights."""
    try:
        yield
    except RuntimeError as error:
        if _DEVICE_OR_MEMORY.search(str(error)):
            raise
        raise ReelcapError(f"{path} holds the weights of another model") from None


def load_weights(module: nn.Module, path: Location) -> None:
    with fitting(path):
        module.load_state_dict(read_tensors(path))
