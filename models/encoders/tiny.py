"""The encoder that needs no download."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.base.settings import EncoderSpec

TINY = EncoderSpec(
    name="tiny",
    size=48,
    crop_fraction=1,
    mean=(0.5,) * 3,
    std=(0.25,) * 3,
    streams={"appearance": 128},
    weights_sha256=None,
)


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
