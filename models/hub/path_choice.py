"""Choosing between the shared prefix and the plain path, by trying both on a few tokens."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from reelcap.models.batch import Completions, Sentences
from reelcap.models.hub import shared_prefix
from reelcap.models.hub.plain_decoder import PlainDecoder
from reelcap.models.hub.shared_decoder import SharedDecoder
from reelcap.models.hub.visual_tokens import takes_visual_tokens

_PLAIN_LAYERS = {"full_attention", "sliding_attention"}


class _InFp32(TorchFunctionMode):
    """Computes with 16-bit weights in fp32, one at a time, so that rounding cannot hide a difference."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (F.linear, F.layer_norm, F.rms_norm):
            args, kwargs = map(_float, args), {name: _float(value) for name, value in (kwargs or {}).items()}
        result = func(*args, **(kwargs or {}))
        return result.float() if func is F.embedding else result


def _float(value: object) -> object:
    return value.float() if isinstance(value, Tensor) else value


def choose_path(network: Any) -> SharedDecoder | PlainDecoder:
    """Install the shared attention if it gives the model's own log-probabilities."""
    language, plain, shared = network.get_decoder(), PlainDecoder(network), SharedDecoder(network)
    layers, device = set(getattr(language.config, "layer_types", None) or ()), network.device
    if language.config._attn_implementation != "sdpa" or not takes_visual_tokens(network) or layers - _PLAIN_LAYERS:
        return plain
    clips = [{"input_ids": torch.tensor([[20, 21, 22]], device=device)}]
    completions = Completions(Sentences.pad([[23, 24, 25], [26, 27]], device), torch.tensor([0, 0], device=device))
    with torch.no_grad(), torch.autocast(device.type, enabled=False), _InFp32():
        expected = plain.log_probs(clips, completions)
        shared_prefix.install(language)
        try:
            if torch.allclose(shared.log_probs(shared.prefill(clips), completions), expected, atol=1e-3):
                return shared
        except (TypeError, ValueError, KeyError, IndexError, AttributeError, RuntimeError) as error:
            # An attention that takes other arguments can fail in any of these ways.
            if isinstance(error, torch.OutOfMemoryError):
                raise
    language.set_attn_implementation("sdpa")
    return plain
