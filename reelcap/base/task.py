"""What a model is asked to write."""

from typing import NamedTuple


class Task(NamedTuple):
    """Captioning in `lang`, or translating into it. The languages are spelt as the shards spell them."""

    lang: str
    source_lang: str | None = None
    by_prompt: bool = False  # whether a clip's captions are separate examples if their prompts differ

    @property
    def translates(self) -> bool:
        return self.source_lang is not None


class Example(NamedTuple):
    """One question about a clip, with its reference answers."""

    id: str
    prompt: str  # the sentence to translate, or what a caption answers; empty for the model's usual prompt
    references: list[str]
