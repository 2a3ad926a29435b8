import torch
from torch import nn


class Words(nn.Module):
    def __init__(self, layer, vocabulary):
        super().__init__()
        size, width = layer.embedding.shape
        self.scale, self.gain = layer.scale, layer.gain
        self.embedding, self.output = nn.Embedding(size, width), nn.Linear(width, size)
        if layer.projection is None:
            self.output.weight = self.embedding.weight
        self.register_buffer("ban", torch.zeros(size).index_fill(0, torch.tensor(vocabulary.banned), -1e4))

    def embed(self, tokens):
        return self.embedding(tokens) * self.scale

    def forward(self, hidden, lift=None):
        logits = self.output(self.gain * hidden) + self.ban
        return (logits if lift is None else logits + lift).log_softmax(-1)

    @staticmethod
    def rearranged(weights):
        renamed = {"embedding": "embedding.weight", "projection": "output.weight", "bias": "output.bias"}
        return {f"words.{new}": weights[f"words.{old}"] for old, new in renamed.items() if f"words.{old}" in weights}


def negative_log_likelihood(log_probs, tokens, counted):
    """log_probs [rows, time, vocabulary]; the mean over the counted tokens."""
    return -(log_probs.gather(2, tokens[:, :, None]).squeeze(2) * counted).sum() / counted.sum()


def shifted(tokens, start):
    """The token that each step reads."""
    return torch.cat([torch.full_like(tokens[:, :1], start), tokens[:, :-1]], 1).T
