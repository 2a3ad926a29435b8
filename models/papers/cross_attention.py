"""Stacked cross attention (Lee et al. 2018): how well frames and words match, and a triplet loss on that.

Frames and words are unit vectors [..., items, width], and zero at padding. Leading dimensions broadcast.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from reelcap.models.layers.common import log_mask
from reelcap.models.layers.gather import gather_rows

Direction = Literal["frame_to_text", "text_to_frame", "both"]
Pooling = Literal["lse", "mean"]
# λ1 sharpens the attention, and λ2 the pooling.
LAMBDAS = {"frame_to_text": (4.0, 5.0), "text_to_frame": (9.0, 6.0)}


@dataclass(frozen=True)
class CrossAttention:
    direction: Direction
    pooling: Pooling
    slope: float  # of negative cosines

    def score(self, frames: Tensor, words: Tensor) -> Tensor:
        """The match of a clip and a sentence. `both` is the mean of the two directions."""
        sides = {"frame_to_text": (frames, words), "text_to_frame": (words, frames)}
        scores = [self._pool(*sides[name], *LAMBDAS[name]) for name in sides if self.direction in (name, "both")]
        return torch.stack(scores).mean(0)

    def frame_prior(self, frames: Tensor, words: Tensor) -> Tensor:
        """log softmax(λ2 R_i) over the frames."""
        attention, pooling = LAMBDAS["frame_to_text"]
        return (pooling * self._relevance(frames, words, attention) + log_mask(frames.any(-1))).log_softmax(-1)

    def triplet_loss(
        self, frames: Tensor, words: Tensor, identities: Tensor, margin: float, softness: float = 0.0
    ) -> Tensor:
        """For each matching row of frames and words, the hinge against the hardest clip and the hardest sentence.

        Negatives are the rows of all workers, less those of the same clip and those with a negative identity. Early in
        training the hardest one beats the match, and the loss falls most if all scores become equal. With `softness`,
        the temperature of a soft maximum and a soft hinge, every negative counts, and that collapse gains nothing.
        """
        (all_frames, _), (all_words, _), (identities, own) = map(gather_rows, (frames, words, identities))
        with nullcontext() if softness else torch.no_grad():
            scores, _ = gather_rows(self.score(all_frames[None], words[:, None]))  # [sentences, clips]
        negatives = (identities[own, None] != identities) & (identities >= 0)
        if softness:
            excess = (margin + torch.stack([scores[own], scores.T[own]]) - scores.diagonal()[own, None]) / softness
            return softness * F.pad(excess.masked_fill(~negatives, -torch.inf), (0, 1)).logsumexp(2).sum(0)
        clips, sentences = (side[own].masked_fill(~negatives, -torch.inf).argmax(1) for side in (scores, scores.T))
        # Only the chosen pairs are scored again with gradients.
        rivals = torch.stack([self.score(all_frames[clips], words), self.score(frames, all_words[sentences])])
        return (margin + rivals - self.score(frames, words)).relu().sum(0) * negatives.any(1)

    def _pool(self, queries: Tensor, keys: Tensor, attention: float, pooling: float) -> Tensor:
        relevance, mask = self._relevance(queries, keys, attention), queries.any(-1)
        if self.pooling == "mean":
            return relevance.sum(-1) / mask.sum(-1)
        return (pooling * relevance + log_mask(mask)).logsumexp(-1) / pooling

    def _relevance(self, queries: Tensor, keys: Tensor, attention: float) -> Tensor:
        """The cosine of each query and the keys that it attends to. Their Gram matrix stands in for that sum."""
        with torch.autocast(queries.device.type, enabled=False):
            cosines = torch.einsum("...qd,...kd->...qk", queries, keys)
            clipped = F.leaky_relu(cosines, self.slope)
            clipped = clipped * (clipped.square().sum(-2, keepdim=True) + 1e-12).rsqrt()
            weights = (attention * clipped + log_mask(keys.any(-1))[..., None, :]).softmax(-1)
            squared_length = (torch.einsum("...qk,...kl->...ql", weights, keys @ keys.mT) * weights).sum(-1)
            return (weights * cosines).sum(-1) * squared_length.clamp(min=1e-12).rsqrt()
