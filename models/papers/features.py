"""Dropout on the features that the papers' models read."""

from pydantic import Field
from torch import Tensor, nn

from reelcap.models.config import ModelConfig
from reelcap.models.layers.kernels import dropout_mask


class FeatureConfig(ModelConfig):
    feature_dropout: float | None = Field(
        None, ge=0, lt=1, description="Dropout with one mask for a clip. Unset, each frame gets `model.dropout`"
    )


class FeatureDropout(nn.Module):
    """A clip's frames are alike, so a model that sees a mask for each can average the noise away."""

    def __init__(self, config: FeatureConfig) -> None:
        super().__init__()
        self.is_shared = config.feature_dropout is not None
        self.rate = config.dropout if config.feature_dropout is None else config.feature_dropout

    def forward(self, features: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return features
        clips, items, width = features.shape
        return features * dropout_mask((clips, 1 if self.is_shared else items, width), self.rate, True, features.device)
