"""Pretrained models that score captions, in fp32 so that scores do not depend on the hardware."""

from reelcap.base.errors import ReelcapError
from reelcap.base.text.tags import primary_language

CLIP_MODEL, FLUENCY_MODEL = "google/siglip-base-patch16-224", "distilbert/distilgpt2"
FRAMES = 4  # of a video, whose mean is its picture


def english_only(default: str, option: str, lang: str) -> str:
    """Return a default model. Raises ReelcapError if the captions are in another language."""
    if primary_language(lang) != "en":
        raise ReelcapError(f"{default} knows only English: give {option} a model that knows {lang}")
    return default
