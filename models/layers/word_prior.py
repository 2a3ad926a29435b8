"""What an image-text model says of each word, before any caption is seen."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FIRST_TRUST = 0.3


class WordPrior(nn.Module):
    """Lifts the logits of words that are like the clip, by as much as the decoder asks for at that word."""

    vectors: Tensor

    def __init__(self, words: int, features: int, width: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(words, features))
        self.trust = nn.Linear(width, 1)
        nn.init.zeros_(self.trust.weight)
        nn.init.constant_(self.trust.bias, FIRST_TRUST)

    def fit(self, vectors: Tensor, spread: Tensor, clips: Tensor) -> None:
        """Scale the words' `vectors` so that each one's likeness has a deviation near 1 over the training `clips`.

        Those are standardised: they have been divided by `spread`, and may go on with motion, which words lack.
        """
        vectors = F.pad(F.normalize(vectors), (0, len(spread) - vectors.shape[1])) * spread
        variance = (clips @ vectors.T).var(0, correction=0)[:, None]
        self.vectors = vectors / (variance + 0.1 * variance.mean()).sqrt() if variance.any() else 0 * vectors

    def likeness(self, clips: Tensor) -> Tensor:
        return F.linear(clips, self.vectors)

    def forward(self, hidden: Tensor, likeness: Tensor) -> Tensor:
        return self.trust(hidden) * likeness
