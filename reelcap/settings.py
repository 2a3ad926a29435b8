"""Typed settings that several layers share."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

Store = Literal["features", "frames"]
ENCODER_WEIGHTS, MOTION_WEIGHTS = "encoder.safetensors", "motion.safetensors"


class Settings(BaseModel):
    """A frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Spec(Settings):
    """Writes only the fields that it was given, so that a new field leaves an older folder's fingerprint as it was."""

    @model_serializer(mode="wrap")
    def _given_fields(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialise(self).items() if name in self.model_fields_set}


class EncoderSpec(Spec):
    """A visual encoder and its preprocessing: enough to rebuild it with no download."""

    name: str
    size: int
    crop_fraction: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    streams: dict[str, int]  # name and width of each output
    weights_sha256: str | None = None  # None for an encoder without pretrained weights
    grid: int = 0  # if not 0, the stream `regions` holds grid × grid regions of each frame
    library: Literal["timm", "transformers"] = "timm"
    config: dict[str, Any] = {}  # a transformers model's config, or a timm model's options


class MotionSpec(Spec):
    """A video model and its preprocessing."""

    name: str
    window: int  # consecutive frames
    resize: tuple[int, ...]  # height and width, or the shorter side alone
    size: int  # of the central square that is then kept
    mean: tuple[float, ...]
    std: tuple[float, ...]
    width: int
    weights_sha256: str


class VisualSpec(Spec):
    """How a media file becomes a model's input. Shards and model folders both record it."""

    encoder: EncoderSpec
    frames: int
    store: Store
    motion: MotionSpec | None = None

    @property
    def streams(self) -> dict[str, int]:
        """The name and width of every stream that a model can read."""
        return self.encoder.streams | ({"motion": self.motion.width} if self.motion else {})

    def weight_files(self) -> dict[str, str]:
        """The name and hash of each file of pretrained weights."""
        files = {ENCODER_WEIGHTS: digest} if (digest := self.encoder.weights_sha256) else {}
        return files | ({MOTION_WEIGHTS: self.motion.weights_sha256} if self.motion else {})

    def describe(self) -> str:
        grid = f" --grid {self.encoder.grid}" if self.encoder.grid else ""
        motion = f" --motion {self.motion.name}" if self.motion else ""
        return f"--encoder {self.encoder.name} --frames {self.frames} --store {self.store}{grid}{motion}"
