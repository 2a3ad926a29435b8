"""The encoder of single frames, whichever library its backbone is from."""

import hashlib
from pathlib import Path
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from reelcap.base.errors import ReelcapError, explained
from reelcap.base.settings import EncoderSpec
from reelcap.models.encoders.timm_models import TimmBackbone, load_timm
from reelcap.models.encoders.tiny import TINY, TinyBackbone
from reelcap.models.encoders.transformers_models import TransformersBackbone, load_transformers
from reelcap.models.precision import autocast
from reelcap.models.weights import tensor_bytes


class FrameEncoder(nn.Module):
    """uint8 frames [N, size, size, 3] to features [N, width] by stream."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec, backbone: nn.Module | None = None) -> None:
        super().__init__()
        self.backbone = backbone or _untrained(spec)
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


def pretrained_encoder(
    name: str, grid: int = 0, weights: Path | None = None, earlier: EncoderSpec | None = None
) -> tuple[FrameEncoder, EncoderSpec, bytes]:
    """A named model with its preprocessing, and its weights as a safetensors file: the published ones, or `weights`.

    `earlier` is the encoder of the folder being added to. If it differs only in its pooling, that pooling is kept.
    """
    if not _is_transformers(name):
        backbone, fields = load_timm(name.removeprefix("timm/"), grid, weights)
    elif weights is None:
        backbone, fields = load_transformers(name, grid)
    else:
        raise ReelcapError(
            f"--encoder-weights is for a timm model, and {name} is not one: give its folder as --encoder"
        )
    stored = tensor_bytes(backbone.eval().state_dict(prefix="backbone."))
    spec = EncoderSpec(
        **fields,
        **({"grid": grid} if grid else {}),
        streams=_stream_widths(backbone, name, fields["size"]),
        weights_sha256=hashlib.sha256(stored).hexdigest(),
    )
    if earlier and earlier.pooling != spec.pooling and earlier.model_copy(update={"pooling": spec.pooling}) == spec:
        spec, cast(TransformersBackbone, backbone).pooling = earlier, earlier.pooling
    return FrameEncoder(spec, backbone), spec, stored


def _is_transformers(name: str) -> bool:
    import timm

    if timm.is_model(name.removeprefix("timm/")):
        return False
    if name.startswith((".", "/", "~")) or name.count("/") > 1 or Path(name).is_file():
        if not Path(name).is_dir():
            remedy = "a file of weights goes in --encoder-weights, with its timm architecture in --encoder"
            raise ReelcapError(f"{name} is not a transformers model's folder; {remedy}")
        return True
    return "/" in name or (Path(name) / "config.json").is_file()


def _untrained(spec: EncoderSpec) -> nn.Module:
    if spec.library == "transformers":
        return TransformersBackbone(spec.config, spec.grid, spec.pooling)
    if spec.name == TINY.name:
        return TinyBackbone()
    return TimmBackbone(spec.name, spec.grid, classes=spec.config.get("num_classes"))


def _stream_widths(backbone: nn.Module, name: str, size: int) -> dict[str, int]:
    pixels = torch.linspace(-1, 1, 3 * size * size).view(1, 3, size, size)
    with torch.inference_mode(), explained(f"encoder {name} cannot encode a picture", "choose another"):
        streams, again = backbone(pixels), backbone(pixels)
    # ViT-MAE hides patches at random, and shuffles the rest.
    if not all(torch.allclose(streams[stream], again[stream], atol=1e-4) for stream in streams):
        raise ReelcapError(f"encoder {name} gives other features each time it sees a picture: choose another")
    return {stream: features.shape[-1] for stream, features in streams.items()}
