"""What a model from outside the package is built on. docs/extending.md has an example."""

from reelcap.models.batch import Sentences
from reelcap.models.captioner.base import Captioner, Memory, State
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.captioner.recurrent import RecurrentCaptioner
from reelcap.models.config import ModelConfig
from reelcap.models.decoding import Vocabulary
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
