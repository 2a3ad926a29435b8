"""A model and a reward of one's own. docs/extending.md explains them."""

import torch
from torch import nn

from reelcap.extend import ModelConfig, RecurrentCaptioner, WordLayer


class Config(ModelConfig):
    width: int = 128


class MeanGRU(RecurrentCaptioner):
    """A GRU that reads the mean frame beside every word."""

    Config = Config

    def __init__(self, config, vocabulary, widths):
        super().__init__(config, vocabulary, widths)
        self.dropout_rate = config.dropout
        self.words = WordLayer(vocabulary, config.width, tied=True)
        self.picture = nn.Linear(widths["features"], config.width)
        self.cell = nn.GRUCell(2 * config.width, config.width)

    def encode(self, visuals):
        shares = visuals.mask / visuals.mask.sum(1, keepdim=True)
        return {"picture": self.picture((visuals.streams["features"] * shares[:, :, None]).sum(1)).float()}

    def first_state(self, memory, clips):
        return {"hidden": memory["picture"][clips].tanh()}

    def advance(self, memory, state, word):
        hidden = self.cell(torch.cat([word, memory["picture"][state["clip"]]], 1), state["hidden"]).float()
        return hidden, {"hidden": hidden}


def brevity(captions, references, ids):
    """Costs a tenth for each word beyond the clip's shortest reference."""
    shortest = [min(len(reference.split()) for reference in own) for own in references]
    return [-0.1 * max(0, len(caption.split()) - least) for caption, least in zip(captions, shortest, strict=True)]
