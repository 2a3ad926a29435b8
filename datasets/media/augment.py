"""Random changes to a clip's frames, the same for all of them, so that motion stays what it was."""

import numpy as np
from PIL import Image
from pydantic import Field

from reelcap.base.settings import Settings

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class AugmentConfig(Settings):
    crop: float = Field(1.0, gt=0, le=1, description="A random crop keeps at least this share of the area")
    colour: float = Field(0.0, ge=0, lt=1, description="The most change in brightness, contrast, saturation")
    flip: bool = Field(False, description="Mirror half of the clips. Leave it off if captions say left or right")

    @property
    def is_on(self) -> bool:
        return self.crop < 1 or self.colour > 0 or self.flip


def augment(frames: np.ndarray, config: AugmentConfig, rng: np.random.Generator) -> np.ndarray:
    """uint8 [F, height, width, 3], to the same."""
    size = frames.shape[2], frames.shape[1]
    if config.crop < 1:
        kept = np.array(size) * rng.uniform(config.crop, 1) ** 0.5
        left, top = rng.uniform(0, size - kept)
        box = left, top, left + kept[0], top + kept[1]
        frames = np.array([Image.fromarray(one).resize(size, Image.Resampling.BICUBIC, box) for one in frames])
    if config.colour:
        brightness, contrast, saturation = rng.uniform(1 - config.colour, 1 + config.colour, 3).tolist()
        pixels = frames * np.float32(brightness)
        grey = (pixels @ _LUMA)[..., None]
        pixels = grey.mean() + contrast * (grey - grey.mean() + saturation * (pixels - grey))
        frames = pixels.clip(0, 255).round().astype(np.uint8)
    return frames[:, :, ::-1].copy() if config.flip and rng.random() < 0.5 else frames
