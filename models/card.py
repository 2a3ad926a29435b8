"""A model folder's config.json: all that is known about a model beside its weights and its processor's files."""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, Field, model_validator

from reelcap.base.errors import ReelcapError
from reelcap.base.files import Document
from reelcap.base.settings import VisualSpec
from reelcap.base.task import Task
from reelcap.base.text.tags import as_in_format_1
from reelcap.models.config import MOST_TOKENS
from reelcap.models.decoding.beam import DecodeConfig
from reelcap.models.registry import AnyModelConfig

MOST_FRAMES = 1024


class ValidationResult(BaseModel):
    """Where in a run some weights are from, and their validation scores: none if the data has no such split."""

    stage: str
    step: int
    scores: dict[str, float]
    parts: tuple[float, ...] = ()  # the main metric on parts of the split, for a paired test


class ModelCard(Document):
    FILE: ClassVar[str] = "config.json"
    KIND: ClassVar[str] = "model folder"
    VERSION: ClassVar[int] = 2

    model: AnyModelConfig
    visual: VisualSpec
    decode: DecodeConfig
    lang: str
    scored_as: str  # the language tag that rewards and minimum-risk decoding find words by
    source_lang: str | None = None
    mask_source: float = 0.0
    max_tokens: int = MOST_TOKENS
    usual_tokens: int | None = None  # room for all but the outliers among the training sentences
    processor: dict[str, Any] = Field(default_factory=dict)  # whatever the model's processor keeps
    validated: ValidationResult | None = None

    @property
    def task(self) -> Task:
        return Task(self.lang, self.source_lang, self.model.reads_prompts)

    @property
    def decode_tokens(self) -> int:
        """Where sampling and beam search stop. A sentence that loops runs this far, so one outlier must not set it."""
        return min(self.max_tokens, self.usual_tokens or self.max_tokens)

    def asked(self, prompt: str | None, frames: int | None) -> Self:
        """Return the card with another prompt or number of frames. Raises ReelcapError if the model takes none."""
        if prompt is None and frames is None:
            return self
        if not self.model.reads_prompts:
            raise ReelcapError(f"--prompt and --frames are for a hub model, and this is a {self.model.name} model")
        if frames is not None and not 1 <= frames <= MOST_FRAMES:
            raise ReelcapError(f"--frames is between 1 and {MOST_FRAMES}, not {frames}")
        model = self.model if prompt is None else self.model.model_copy(update={"prompt": prompt})
        visual = self.visual.model_copy(update={"frames": frames or self.visual.frames})
        return self.model_copy(update={"model": model, "visual": visual})

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, fields: Any) -> Any:
        """Format 1 kept the processor's fields beside the others, and had its own rules for finding words."""
        if not isinstance(fields, dict) or "processor" in fields or "format_version" not in fields:
            return fields
        processor = {name: value for name, value in fields.items() if name not in cls.model_fields}
        return {"scored_as": as_in_format_1(str(fields.get("lang")))} | fields | {"processor": processor}
