"""A clip's visual tokens: what the vision tower makes of it. Shards store them, so a frozen tower runs once."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from reelcap.base.errors import ReelcapError
from reelcap.base.settings import EncoderSpec
from reelcap.models.hub.chat import PER_TOKEN, ChatFormat, Inputs
from reelcap.models.hub.source import Source
from reelcap.models.precision import cast_frozen
from reelcap.models.transfer import staged

_MODALITIES = ("image", "video")


def takes_visual_tokens(network: Any) -> bool:
    return "mm_encoder_outputs" in inspect.signature(network.forward).parameters


def with_visual_tokens(network: Any, inputs: Inputs) -> Inputs:
    """Replace any pixels by tokens [tokens, width], under `image_tokens` or `video_tokens`.

    They have a leading axis of one if the model wants them in a tensor, not a list. Qwen3-VL's further tokens for its
    first layers are under `image_layers` or `video_layers`, [layers, tokens, width].
    """
    found = {name: value for name, value in inputs.items() if not name.startswith("pixel_")}
    for modality in _MODALITIES:
        encode = getattr(network.base_model, f"get_{modality}_features", None)
        names = [name for name in inspect.signature(encode).parameters if name in inputs] if encode else []
        if encode and any(name.startswith("pixel_values") for name in names):
            output = encode(**{name: inputs[name] for name in names}, return_dict=True)
            tokens = _joined(output.pooler_output)
            found[f"{modality}_tokens"] = tokens[None] if isinstance(output.pooler_output, Tensor) else tokens
            if layers := getattr(output, "deepstack_features", None):
                found[f"{modality}_layers"] = torch.stack(list(map(_joined, layers)))
    return found


def placeholders(network: Any) -> list[int]:
    """The tokens whose places the visual tokens take."""
    return [getattr(network.config, f"{modality}_token_id", None) or -1 for modality in _MODALITIES]


def without_media(network: Any, inputs: Inputs, device: torch.device) -> Inputs:
    """The text of the prompt alone, ready to be copied to `device`."""
    tokens = inputs["input_ids"][0]
    is_text = ~torch.isin(tokens, tokens.new_tensor(placeholders(network)))
    return {name: staged(inputs[name][:, is_text], device) for name in PER_TOKEN if name in inputs}


def encoder_outputs(clips: Sequence[Inputs], dtype: torch.dtype) -> dict[str, Any]:
    """Join some clips' tokens as the `mm_encoder_outputs` of a model's forward pass."""
    from transformers.modeling_outputs import BaseModelOutputWithPooling

    outputs = {}
    for modality in _MODALITIES:
        if tokens := [clip[f"{modality}_tokens"].to(dtype) for clip in clips if f"{modality}_tokens" in clip]:
            joined: Any = torch.cat(tokens, 1) if tokens[0].ndim == 3 else tokens
            output: Any = BaseModelOutputWithPooling(pooler_output=joined)
            layers = [clip[f"{modality}_layers"].to(dtype) for clip in clips if f"{modality}_layers" in clip]
            output.deepstack_features = list(zip(*layers, strict=True))
            outputs[modality] = output
    return outputs


def _joined(tokens: Tensor | Sequence[Tensor]) -> Tensor:
    return torch.cat([part.reshape(-1, part.shape[-1]) for part in tokens])


class VisualTokenEncoder(nn.Module):
    """What `shards build` runs: from a clip's frames to the arrays that its sample stores."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.chat, self.network = ChatFormat.of(source), source.network()
        if not takes_visual_tokens(self.network):
            raise ReelcapError(f"{source.name} cannot be given stored visual tokens: add --store frames")

    @classmethod
    def of(cls, spec: EncoderSpec) -> Self:
        return cls(Source(spec.name, str(spec.revision)))

    def for_extraction(self, device: torch.device) -> Self:
        cast_frozen(self, "auto", device)
        return self.to(device)

    @torch.inference_mode()
    def extract(self, clip: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        inputs = self.chat.media_inputs(clip["frames"], int(clip["milliseconds"]))
        inputs = with_visual_tokens(self.network, on_device(inputs, self.network.device, self.network.dtype))
        stored = {name: value.half() if value.is_floating_point() else value for name, value in inputs.items()}
        if not all(value.isfinite().all() for value in stored.values()):
            raise ReelcapError("this model's visual tokens are too large for 16-bit storage: add --store frames")
        return {name: value.cpu().numpy() for name, value in stored.items()}


def on_device(inputs: Inputs, device: torch.device, dtype: torch.dtype) -> Inputs:
    """Only pixels take the tower's type. Times and sizes keep theirs."""
    return {
        name: value.to(device, dtype if name.startswith("pixel_values") else None, non_blocking=True)
        for name, value in inputs.items()
    }
