"""A model as its authors published it, with no reelcap training: a hub name, or a transformers folder."""

import json
import re
from contextlib import suppress
from pathlib import Path

from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.models.card import ModelCard
from reelcap.models.decoding.beam import DecodeConfig
from reelcap.models.hub.processor import HubConfig
from reelcap.models.hub.source import Source

FRAMES, MAX_TOKENS = 4, 512
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


def is_published(model: Location) -> bool:
    """A name a/b is a path if the folder `a` exists, or if it is a run's model, so a typo is not sent to the hub."""
    if not isinstance(model, Path):
        return False
    with suppress(OSError, ValueError, TypeError):
        return "model_type" in json.loads((model / "config.json").read_bytes())
    return bool(_HUB_NAME.fullmatch(str(model))) and model.name != "model" and not model.parent.exists()


def published_card(model: Location, lang: str) -> ModelCard:
    """Describe it as a model folder would. Raises ReelcapError if it cannot be reached or used."""
    source = Source.find(str(model))
    return ModelCard(
        model=HubConfig(name="hub", source=source.name),
        visual=VisualSpec(encoder=source.encoder_spec(), frames=FRAMES, store="features"),
        decode=DecodeConfig(beam=1, precision="auto"),
        lang=lang,
        scored_as=lang,
        max_tokens=MAX_TOKENS,
        processor=source._asdict(),
    )
