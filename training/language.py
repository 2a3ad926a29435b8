"""A run's pretrained language model: where it comes from, and which of its tokens the run may write."""

from collections.abc import Sequence
from functools import lru_cache

from reelcap.base.settings import LanguageSpec
from reelcap.base.storage import Location
from reelcap.inference.model_folder import PRETRAINED_TOKENIZER, ModelCard, read_card
from reelcap.models.pretrained.language_model import Published, load_language_model
from reelcap.models.pretrained.tokenizer import PretrainedTokenizer


@lru_cache(maxsize=1)
def published(name: str) -> Published:
    """Planning and preparing a run both need it. Preparing clears this."""
    return load_language_model(name)


def language_source(card: ModelCard, start: Location | None) -> tuple[LanguageSpec, bytes]:
    """The spec and the tokenizer: from the model that the run starts from, or as published."""
    if start and (spec := read_card(start).language):
        return spec, PretrainedTokenizer.read(start / PRETRAINED_TOKENIZER, card.style, ()).model
    return published(str(card.model.language_model))[:2]


def plan_language(card: ModelCard, texts: Sequence[str], start: Location | None) -> LanguageSpec:
    spec, tokenizer = language_source(card, start)
    if getattr(card.model, "vocabulary", "whole") == "whole":
        return spec.model_copy(update={"tokens": None})
    used = PretrainedTokenizer(tokenizer, card.style, ()).published_ids(texts) - set(spec.reserved)
    before = spec.tokens or ()
    return spec.model_copy(update={"tokens": (*before, *sorted(used - set(before)))})
