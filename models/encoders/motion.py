"""Motion features, from torchvision's video models."""

import hashlib
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from reelcap.base.errors import ReelcapError, explained
from reelcap.base.settings import MotionSpec
from reelcap.models.encoders.sources import load_state, read_state, suggest
from reelcap.models.precision import autocast
from reelcap.models.weights import tensor_bytes

WINDOW = 16
_HEADS = ("fc", "head", "classifier")


class VideoBackbone(nn.Module):
    """A video model without its classifier."""

    def __init__(self, name: str) -> None:
        from torchvision.models import get_model  # slow, and not needed to train on features

        super().__init__()
        self.model: Any = get_model(name)
        for head in _HEADS:
            if hasattr(self.model, head):
                setattr(self.model, head, nn.Identity())

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels)


class MotionEncoder(nn.Module):
    """uint8 windows [N, window, size, size, 3] to features [N, width]."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: MotionSpec, backbone: VideoBackbone | None = None) -> None:
        super().__init__()
        self.backbone = backbone or VideoBackbone(spec.name)
        self.register_buffer("mean", 255 * torch.tensor(spec.mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(spec.std), persistent=False)

    def forward(self, windows: Tensor) -> Tensor:
        return self.backbone(((windows - self.mean) / self.std).permute(0, 4, 1, 2, 3))

    def for_extraction(self, device: torch.device) -> Self:
        return self.eval().to(device)

    @torch.inference_mode()
    def extract(self, windows: np.ndarray) -> dict[str, np.ndarray]:
        device = self.mean.device
        batches = torch.from_numpy(windows).split(16 if device.type == "cuda" else 2)  # their activations are large
        with autocast("auto", device):
            features = torch.cat([self(batch.to(device)) for batch in batches])
        return {"motion": features.float().cpu().numpy()}


def pretrained_motion(name: str, weights: Path | None = None) -> tuple[MotionEncoder, MotionSpec, bytes]:
    """A video model with its preprocessing, and its weights as a safetensors file: the published ones, or `weights`."""
    from torchvision import models

    if name not in (known := models.list_models(models.video)):
        hint = suggest(name, known, f"use one of {', '.join(known)}")
        raise ReelcapError(f"there is no motion model named {name}; {hint}")
    published = models.get_model_weights(name).DEFAULT
    if weights is None:
        remedy = f"download {published.url} and give it with --motion-weights"
        with explained(f"cannot get the weights of motion model {name}", remedy):
            state = published.get_state_dict(progress=False, check_hash=True, weights_only=True)
    else:
        state = read_state(weights)
    backbone = VideoBackbone(name).eval()
    load_state(backbone.model, state, tuple(f"{head}." for head in _HEADS), weights or published.url, name)
    preprocessing = published.transforms()
    size = preprocessing.crop_size[0]
    with torch.inference_mode():
        width = backbone(torch.zeros(1, 3, WINDOW, size, size)).shape[1]
    stored = tensor_bytes(backbone.state_dict(prefix="backbone."))
    spec = MotionSpec(
        name=name,
        window=WINDOW,
        resize=preprocessing.resize_size,
        size=size,
        mean=preprocessing.mean,
        std=preprocessing.std,
        width=width,
        weights_sha256=hashlib.sha256(stored).hexdigest(),
    )
    return MotionEncoder(spec, backbone), spec, stored
