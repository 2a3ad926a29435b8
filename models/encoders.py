"""Visual encoders: from frames to named streams of features."""

import difflib
import hashlib
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.errors import ReelcapError
from reelcap.models.precision import autocast
from reelcap.models.weights import tensor_bytes
from reelcap.settings import EncoderSpec

TINY = EncoderSpec(name="tiny", size=48, crop_fraction=1, mean=(0.5,) * 3, std=(0.25,) * 3, streams={"appearance": 128})


class TinyBackbone(nn.Module):
    """A small network to train from scratch. It gives what is in a frame, and where.

    It has no biases and sees each frame less its mean colour, so it cannot settle on one output for every picture.
    """

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after in ((3, 16), (16, 32), (32, 64)):
            layers += [nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False), nn.LeakyReLU(0.2)]
        self.cells = nn.Sequential(*layers)
        self.what = nn.Conv2d(64, 96, 1, bias=False)
        self.where = nn.Conv2d(64, 16, 1, bias=False)
        for weight in self.parameters():
            nn.init.kaiming_normal_(weight)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        cells = self.cells(pixels - pixels.mean((2, 3), keepdim=True))
        axes = [torch.linspace(-3, 3, length, device=cells.device) for length in cells.shape[2:]]
        places = F.normalize(self.where(cells).flatten(2).square(), p=1, dim=2) @ torch.cartesian_prod(*axes)
        what = self.what(cells).amax((2, 3))
        return {"appearance": torch.cat([F.layer_norm(what, what.shape[1:]), places.flatten(1)], 1)}


class TimmBackbone(nn.Module):
    """A timm model's pooled features and, if it has a classifier, its class probabilities."""

    def __init__(self, name: str, pretrained: bool, grid: int = 0) -> None:
        import timm  # slow, and not needed to train on features

        super().__init__()
        self.model: Any = timm.create_model(name, pretrained=pretrained)
        self.grid = grid

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        cells = self.model.forward_features(pixels)
        streams = {"appearance": self.model.forward_head(cells, pre_logits=True)}
        if self.model.num_classes:
            streams["classes"] = self.model.forward_head(cells).float().softmax(1)
        if self.grid:
            streams["regions"] = F.adaptive_avg_pool2d(cells, self.grid).flatten(2).mT
        return streams


class FrameEncoder(nn.Module):
    """uint8 frames [N, size, size, 3] to features [N, width] by stream."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec, backbone: nn.Module | None = None) -> None:
        super().__init__()
        self.backbone = backbone or (
            TinyBackbone() if spec.name == TINY.name else TimmBackbone(spec.name, False, spec.grid)
        )
        self.register_buffer("mean", 255 * torch.tensor(spec.mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(spec.std), persistent=False)

    def forward(self, frames: Tensor) -> dict[str, Tensor]:
        # The permuted view is channels-last, the fast layout for convolutions.
        return self.backbone(((frames - self.mean) / self.std).permute(0, 3, 1, 2))

    def train(self, mode: bool = True) -> Self:
        """Batch-norm statistics stay frozen, so a result does not depend on how a batch is divided among workers."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def for_extraction(self, device: torch.device) -> Self:
        return self.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def extract(self, frames: np.ndarray) -> dict[str, np.ndarray]:
        device = self.mean.device
        with autocast("auto", device):
            streams = self(torch.from_numpy(frames).to(device))
        return {name: features.float().cpu().numpy() for name, features in streams.items()}


def pretrained_encoder(name: str, grid: int = 0) -> tuple[FrameEncoder, EncoderSpec, bytes]:
    """A timm model with its published weights and preprocessing, and those weights as a safetensors file."""
    import timm.data

    if not timm.is_model(name):
        nearest = difflib.get_close_matches(name.lower(), [TINY.name, *timm.list_models()], n=3)
        hint = f"did you mean {' or '.join(nearest)}?" if nearest else f"use {TINY.name} or a timm model's name"
        raise ReelcapError(f"there is no encoder named {name}; {hint}")
    try:
        backbone = TimmBackbone(name, pretrained=True, grid=grid).eval()
    except Exception as error:  # the hub's client raises many kinds
        cause = str(error).strip().partition("\n")[0]
        raise ReelcapError(f"cannot get the weights of encoder {name}: {cause}") from None
    published = backbone.model.pretrained_cfg
    preprocessing = timm.data.resolve_model_data_config(backbone.model)
    size = preprocessing["input_size"][-1]
    with torch.inference_mode():
        probe = backbone(torch.zeros(1, 3, size, size))
    weights = tensor_bytes(backbone.state_dict(prefix="backbone."))
    spec = EncoderSpec(
        name=".".join(filter(None, (published["architecture"], published.get("tag")))),
        size=size,
        crop_fraction=min(1.0, preprocessing["crop_pct"]),
        mean=preprocessing["mean"],
        std=preprocessing["std"],
        streams={stream: features.shape[-1] for stream, features in probe.items()},
        grid=grid,
        weights_sha256=hashlib.sha256(weights).hexdigest(),
    )
    return FrameEncoder(spec, backbone), spec, weights
