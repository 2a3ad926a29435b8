"""How a pretrained part trains: not at all, through LoRA, or whole; and with its activations recomputed."""

import warnings
from collections.abc import Callable, Iterator, Mapping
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
    """The state of the same network without adapters, into whose weights they have been added."""
    state = {name.replace(_BASE, "."): value for name, value in network.state_dict().items() if _ADAPTER not in name}
    for name, layer in network.named_modules():
        if hasattr(layer, "get_delta_weight"):
            state[f"{name}.weight"] = state[f"{name}.weight"] + layer.get_delta_weight("default")
    return state


@torch.no_grad()
def load_merged_weights(network: nn.Module, merged: Mapping[str, Tensor]) -> None:
    """The reverse. Any adapters then add nothing."""
    own = network.state_dict()
    adapters = {name: value * ("lora_B" not in name) for name, value in own.items() if _ADAPTER in name}
    network.load_state_dict(adapters | {name: merged[name.replace(_BASE, ".")] for name in own.keys() - adapters})


def recompute_activations(part: nn.Module) -> None:
    """Each of the part's blocks keeps only its input, and runs again in the backward pass."""
    for block in _blocks(part):
        block.forward = partial(_recomputed, block.forward)


def _recomputed(forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*inputs, **options)
    return checkpoint(partial(forward, **options), *inputs, use_reentrant=False)


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists, if they have weights."""
    for child in module.children():
        if not isinstance(module, nn.ModuleList | nn.Sequential) or isinstance(child, nn.ModuleList):
            yield from _blocks(child)
        elif next(child.parameters(), None) is not None:
            yield child
