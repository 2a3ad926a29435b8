"""Typed settings that several layers share."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Store = Literal["features", "frames"]
ENCODER_WEIGHTS = "encoder.safetensors"


class Settings(BaseModel):
    """A frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class EncoderSpec(Settings):
    """A visual encoder and its preprocessing: enough to rebuild it with no download."""

    name: str
    size: int
    crop_fraction: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    streams: dict[str, int]  # name and width of each output
    weights_sha256: str | None = None  # None for an encoder without pretrained weights
    grid: int = 0  # if not 0, the stream `regions` holds grid × grid regions of each frame


class VisualSpec(Settings):
    """How a media file becomes a model's input. Shards and model folders both record it."""

    encoder: EncoderSpec
    frames: int
    store: Store

    @property
    def streams(self) -> dict[str, int]:
        """The name and width of every stream that a model can read."""
        return self.encoder.streams

    def weight_files(self) -> dict[str, str]:
        """The name and hash of each file of pretrained weights."""
        return {ENCODER_WEIGHTS: digest} if (digest := self.encoder.weights_sha256) else {}

    def describe(self) -> str:
        return f"--encoder {self.encoder.name} --frames {self.frames} --store {self.store}"
