"""What a model from outside the package is built on. docs/extending.md has an example."""

from reelcap.models.captioner.base import Captioner, Memory, ModelConfig, Sentences, State, Visuals, Vocabulary
from reelcap.models.captioner.recurrent import RecurrentCaptioner
from reelcap.models.layers.words import WordLayer

__all__ = [
    "Captioner",
    "Memory",
    "ModelConfig",
    "RecurrentCaptioner",
    "Sentences",
    "State",
    "Visuals",
    "Vocabulary",
    "WordLayer",
]
