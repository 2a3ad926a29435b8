"""Typed settings that several layers share."""

from typing import Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
)

Store = Literal["features", "frames"]
ENCODER_WEIGHTS, MOTION_WEIGHTS = "encoder.safetensors", "motion.safetensors"
IMPORTED = "imported"  # the name of an encoder that ran elsewhere


class Settings(BaseModel):
    """A frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _choices_in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        is_choice = Literal in map(get_origin, (kind, *get_args(kind)))
        return value.lower() if is_choice and isinstance(value, str) else value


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
    # What stands for a transformers model's sequence of tokens when the model does not pool it. Folders that name
    # none take the first token, even where that is a patch.
    pooling: Literal["first", "mean"] = "first"
    # Set for a chat model, which does its own preprocessing. It gets whole frames, with no side longer than `size`.
    revision: str | None = None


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

    @property
    def is_imported(self) -> bool:
        return self.encoder.name == IMPORTED and self.encoder.size == 0

    @classmethod
    def imported(cls, width: int, frames: int) -> Self:
        encoder = EncoderSpec(name=IMPORTED, size=0, crop_fraction=1, mean=(), std=(), streams={"appearance": width})
        return cls(encoder=encoder, frames=frames, store="features")

    def difference_from(self, wanted: "VisualSpec") -> str:
        """How it was built, for a message that has just described `wanted`."""
        if self.describe() != wanted.describe():
            return self.describe()
        if self.encoder.pooling == wanted.encoder.pooling:
            return "other weights of that encoder"
        if self.encoder.pooling == "first":
            return "that encoder's first patch alone, as an earlier reelcap took it"
        return "the mean of that encoder's patches, where an earlier reelcap took the first alone"

    def describe(self) -> str:
        if self.is_imported:
            return f"--features that are {self.streams['appearance']} wide, and --frames {self.frames}"
        grid = f" --grid {self.encoder.grid}" if self.encoder.grid else ""
        motion = f" --motion {self.motion.name}" if self.motion else ""
        return f"--encoder {self.encoder.name} --frames {self.frames} --store {self.store}{grid}{motion}"
