"""What an image-text model says of each word, before any caption is seen."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.base.text.tokenizer import SPECIAL_COUNT
from reelcap.models.batch import Sentences

FIRST_TRUST = 0.3
_SILENCE = 3.0  # weighs like one more word of no likeness, so that a lone word does not score best
_REPEAT = -2.0  # the likeness of a word that the sentence has already had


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


def match_words(likeness: Tensor, clips: Tensor, sentences: Sentences) -> Tensor:
    """For each sentence, the weighted and normalised sum of its words' `likeness` [clips, words] to its clip.

    Tokens are numbered from the commonest, so by Zipf's law the logarithm of that rank is a word's information.
    """
    tokens, likeness = sentences.tokens, likeness.float()
    is_repeat = (tokens[:, :, None] == tokens[:, None]).tril(-1).any(2)
    weights = (tokens - SPECIAL_COUNT).clamp(min=0).float().log1p() * sentences.mask()
    above_usual = (likeness - likeness.mean(1, keepdim=True))[clips[:, None], tokens].masked_fill(is_repeat, _REPEAT)
    return (weights * above_usual).sum(1) / (weights.square().sum(1) + _SILENCE**2).sqrt()
