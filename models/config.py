"""The recipe's `model` and `data` keys, which a model and its processor read."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from reelcap.base.settings import Settings, VisualSpec

MOST_TOKENS = 4096


class DataConfig(Settings):
    lang: str | None = Field(None, description="The language to write. Unset, the shards' only one, or English")
    source_lang: str | None = Field(None, description="The language to translate from. `cta` infers it from the pairs")
    mask_source: float = Field(0.0, ge=0, le=1, description="The share of the source's content words to hide")
    tokenizer: Literal["shards", "subword", "word", "character"] = Field(
        "shards", description="Use the shards' own, or train a new one"
    )
    min_count: PositiveInt | None = Field(None, description="A new tokenizer keeps the words that occur this often")
    max_vocabulary: PositiveInt | None = Field(None, description="The most words that a new tokenizer keeps")
    max_tokens: int | None = Field(None, ge=2, le=MOST_TOKENS, description="The longest caption, with its end token")
    glove: str | None = Field(None, description="A GloVe text file to start the embedding from. It needs `word` tokens")

    @field_validator("lang", "source_lang", mode="before")
    @classmethod
    def _norwegian_is_not_false(cls, value: object) -> object:
        """YAML reads an unquoted no as false."""
        return "no" if value is False else value

    @model_validator(mode="after")
    def _vectors_have_words(self) -> Self:
        if self.glove and self.tokenizer != "word":
            raise ValueError("data.glove holds vectors of whole words, so it needs data.tokenizer=word")
        return self


class OwnStage(NamedTuple):
    """A stage that a model trains before cross-entropy. It is not validated, and its last weights are kept."""

    title: str
    defaults: Mapping[str, Any]  # of its recipe keys


class ModelConfig(Settings):
    """A subclass adds its model's keys, and says what else the model wants of a recipe."""

    translates: ClassVar[bool] = False  # always
    can_translate: ClassVar[bool] = False  # if the recipe has a source language
    reads_prompts: ClassVar[bool] = False  # if so, a clip's captions are grouped by their prompts
    fixed_keys: ClassVar[tuple[str, ...]] = ("name",)  # that fine-tuning cannot change, though the shapes may agree
    # Each of these is a group of recipe keys. If a model has parts, they and the encoder hold all its weights.
    own_stages: ClassVar[Mapping[str, OwnStage]] = {}
    own_parts: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # with the defaults of their keys

    name: str = Field(description="A model below, or your own `module:Class`")
    dropout: float = Field(0.3, ge=0, lt=1, description="Dropout on features, embeddings and outputs")
    regions: bool = Field(True, description="Read the grid of regions, if the shards have one")

    @property
    def uses_media(self) -> bool:
        """Whether the model reads pictures at all."""
        return True

    def uses_group(self, name: str) -> bool:
        """Whether these keys leave the model one of its own stages or parts."""
        return True

    def can_read(self, trained_on: VisualSpec, stored: VisualSpec) -> bool:
        """Whether it can be evaluated on shards that were built like this."""
        return stored == trained_on or not self.uses_media

    def check_data_keys(self, data: DataConfig) -> None:
        """Raise ValueError if the recipe's `data` keys do not suit the model."""

    def check_shards(self, visual: VisualSpec, is_new: bool) -> None:
        """Raise ReelcapError if the shards lack what the model needs. It is new unless it starts from a trained one."""
