"""Everything that has weights: the frame encoder when the shards hold frames, feature scaling, and the captioner."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from reelcap.base.settings import VisualSpec
from reelcap.models.captioner.base import Memory, ModelConfig, Visuals, Vocabulary
from reelcap.models.encoders import FrameEncoder
from reelcap.models.registry import model_class


class Standardiser(nn.Module):
    """Shifts and scales each feature by statistics of the training set. It is the identity until `fit`."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, features: Tensor) -> None:
        variance, self.mean = torch.var_mean(features, 0, correction=0)
        # The floor keeps a feature that is nearly constant in training from becoming huge elsewhere.
        self.spread = (variance + 0.1 * variance.mean() + 1e-12).sqrt() if variance.any() else self.spread

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread


class Network(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary: Vocabulary, visual: VisualSpec) -> None:
        super().__init__()
        stored, self.looks = visual.streams, config.looks
        self.joined = ["regions" if config.regions and "regions" in stored else "appearance"]
        self.joined += ["motion"] * ("motion" in stored)
        widths = {"features": sum(stored[name] for name in self.joined)}
        widths |= {"classes": stored["classes"]} if "classes" in stored else {}
        self.encoder = FrameEncoder(visual.encoder) if visual.store == "frames" and self.looks else None
        self.standardise = Standardiser(widths["features"])
        self.captioner = model_class(config.name)(config, vocabulary, widths)

    @property
    def device(self) -> torch.device:
        return self.standardise.mean.device

    def parts(self) -> dict[str, nn.Module]:
        return ({"encoder": self.encoder.backbone} if self.encoder else {}) | self.captioner.parts()

    def encode(self, visuals: Visuals) -> Memory:
        return self.captioner.encode(self.prepare(visuals))

    def prepare(self, stored: Visuals) -> Visuals:
        """From what shards hold to what a captioner reads."""
        if not self.looks:
            return stored
        items = self._items(stored)
        return replace(items, streams=items.streams | {"features": self.standardise(items.streams["features"])})

    @torch.no_grad()
    def fit_standardiser(self, batches: Iterable[Visuals]) -> None:
        if self.looks:
            self.standardise.fit(torch.cat([of.streams["features"][of.mask] for of in map(self._items, batches)]))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.encoder is not None and not any(weight.requires_grad for weight in self.encoder.parameters()):
            self.encoder.eval()
        return self

    def _items(self, stored: Visuals) -> Visuals:
        """Appearance joined with motion. In a grid each region is an item, and shares its frame's other streams."""
        streams, mask = self._streams(stored), stored.mask
        if "regions" in self.joined:
            regions = streams.pop("regions")
            streams = {name: stream.repeat_interleave(regions.shape[2], 1) for name, stream in streams.items()}
            streams["regions"], mask = regions.flatten(1, 2), mask.repeat_interleave(regions.shape[2], 1)
        features = torch.cat([streams[name] for name in self.joined], 2)
        classes = {"classes": streams["classes"]} if "classes" in streams else {}
        return Visuals({"features": features, **classes}, mask, stored.source)

    def _streams(self, visuals: Visuals) -> dict[str, Tensor]:
        if self.encoder is None:
            return {name: features.float() for name, features in visuals.streams.items()}
        (frames,) = visuals.streams.values()
        return {
            name: rows.new_zeros(*visuals.mask.shape, *rows.shape[1:]).index_put((visuals.mask,), rows).float()
            for name, rows in self.encoder(frames[visuals.mask]).items()
        }
