"""How a pretrained part trains: not at all, through LoRA, or whole; and with its activations recomputed."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

Tuning = Literal["frozen", "lora", "whole"]
_BASE, _ADAPTER = ".base_layer.", ".lora_"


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
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=names), part)


@torch.no_grad()
def merged_weights(network: nn.Module) -> dict[str, Tensor]:
    """Return the state of the same network without adapters, merged into its weights. The network stays as it is."""
    state = {name.replace(_BASE, "."): value for name, value in network.state_dict().items() if _ADAPTER not in name}
    layers: Iterator[tuple[str, Any]] = network.named_modules()
    for name, layer in layers:
        if hasattr(layer, "base_layer"):
            # peft merges in place, and unmerging would round, so it is given a copy.
            weight, unmerged = layer.base_layer.weight, layer.base_layer.weight.data
            weight.data = unmerged.clone()
            layer.merge()
            state[f"{name}.weight"] = weight.data.clone()
            layer.unmerge()
            weight.data = unmerged
    return state


def merge_adapters(network: nn.Module) -> None:
    """Merge each adapter into its layer, and remove it."""
    layers: list[tuple[str, Any]] = list(network.named_modules())
    for name, layer in layers:
        if hasattr(layer, "base_layer"):
            layer.merge()
            network.set_submodule(name, layer.base_layer)


@torch.no_grad()
def load_merged_weights(network: nn.Module, merged: Mapping[str, Tensor]) -> None:
    """Load such a state. Any adapters then add nothing. Raises RuntimeError if it is another network's."""
    own = network.state_dict()
    adapted = {name.replace(_BASE, "."): name for name in own}
    state = {name: torch.zeros_like(own[name]) if "lora_B" in name else own[name] for name in own if _ADAPTER in name}
    network.load_state_dict(state | {adapted.get(name, name): value for name, value in merged.items()})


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
