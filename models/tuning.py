"""How a pretrained part trains: not at all, through LoRA, or whole; and with its activations recomputed."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from reelcap.models.shares import piece_of, whole, whole_weights
from reelcap.models.tensor_files import TensorFiles

Tuning = Literal["frozen", "lora", "whole"]
_BASE, _ADAPTER = ".base_layer.", ".lora_"
ALPHA_PER_RANK = 2


def set_tuning(part: nn.Module, tuning: Tuning, rank: int) -> None:
    """LoRA goes on every linear layer and every convolution without groups, with alpha at twice the rank."""
    part.requires_grad_(tuning == "whole")
    if tuning != "lora":
        return
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D

    def fits(layer: nn.Module) -> bool:
        return isinstance(layer, nn.Linear | Conv1D) or (type(layer) is nn.Conv2d and layer.groups == 1)

    names = [name for name, layer in part.named_modules() if fits(layer)]
    with warnings.catch_warnings(action="ignore"):  # that GPT-2 keeps its matrices transposed
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=ALPHA_PER_RANK * rank, target_modules=names), part)


def fuse_adapters(network: nn.Module) -> None:
    """Add each linear adapter's product straight into its layer's output. peft makes four more passes over it."""
    layers: Iterator[Any] = network.modules()
    for layer in layers:
        if type(getattr(layer, "base_layer", None)) is nn.Linear:
            layer.forward = partial(_adapted_linear, layer.base_layer, layer.lora_A.default, layer.lora_B.default)


def _adapted_linear(base: nn.Linear, down: nn.Linear, up: nn.Linear, values: Tensor) -> Tensor:
    rows = values.reshape(-1, values.shape[-1])
    output = F.linear(rows, base.weight, base.bias)
    output.addmm_(F.linear(rows, down.weight), up.weight.to(output.dtype).T, alpha=ALPHA_PER_RANK)
    return output.view(*values.shape[:-1], -1)


def is_adapter(name: str) -> bool:
    return _ADAPTER in name


def plain_weights(network: nn.Module) -> dict[str, Tensor]:
    """Return the network's own tensors but its adapters, under the names that they have without adapters."""
    state = network.state_dict(keep_vars=True)
    return {name.replace(_BASE, "."): value for name, value in state.items() if not is_adapter(name)}


@torch.no_grad()
def merged_weight(network: nn.Module, name: str, weight: Tensor) -> Tensor:
    """Return one of `plain_weights` whole, with any adapter added. The network stays as it is."""
    layer: Any = network.get_submodule(name.rpartition(".")[0])
    if not hasattr(layer, "base_layer") or weight is not layer.base_layer.weight:
        return whole(weight)
    with whole_weights(layer):
        return weight + layer.get_delta_weight("default")


def merged_weights(network: nn.Module) -> dict[str, Tensor]:
    return {name: merged_weight(network, name, weight) for name, weight in plain_weights(network).items()}


def merge_adapters(network: nn.Module) -> None:
    """Merge each adapter into its layer, and remove it."""
    layers: list[tuple[str, Any]] = list(network.named_modules())
    for name, layer in layers:
        if hasattr(layer, "base_layer"):
            layer.merge()
            network.set_submodule(name, layer.base_layer)


def load_merged_weights(network: nn.Module, merged: Mapping[str, Tensor] | TensorFiles, *, copy: bool = True) -> None:
    """Load what `merged_weights` gave. Any adapters then add nothing. Raises RuntimeError if it is another network's.

    Without `copy` the network takes the tensors themselves, which may be of another type, and mapped from a file.
    """
    own = plain_weights(network)
    shapes = merged.shapes if isinstance(merged, TensorFiles) else {name: merged[name].shape for name in merged}
    if shapes != {name: weight.shape for name, weight in own.items()}:
        raise RuntimeError("the weights differ in their names or shapes")
    if isinstance(merged, TensorFiles):
        merged.load_into({name: piece_of(weight) for name, weight in own.items()})
    else:
        for name, weight in own.items():
            weight.data = weight.data.copy_(merged[name].detach()) if copy else merged[name]
    for name, weight in network.named_parameters():
        if f"{_ADAPTER}B." in name:
            piece_of(weight).values.zero_()


def recompute_activations(blocks: Iterable[nn.Module]) -> None:
    """Make each block keep only its input, and run again in the backward pass."""
    for block in blocks:
        block.forward = partial(_recomputed, block.forward)


def _recomputed(forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*inputs, **options)
    return checkpoint(partial(forward, **options), *inputs, use_reentrant=False)


def repeated_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists, if they have weights."""
    for child in module.children():
        if not isinstance(module, nn.ModuleList | nn.Sequential) or isinstance(child, nn.ModuleList):
            yield from repeated_blocks(child)
        elif next(child.parameters(), None) is not None:
            yield child
