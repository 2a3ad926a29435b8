"""SEGRU: a GRU whose matrices depend on the clip's semantics, with variational dropout and layer norm."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.models.interface import State
from reelcap.models.layers import dropout_mask

GATES = 3  # update, reset and candidate


class FactorisedMap(nn.Module):
    """F(s, u) = P3((P1 s) ⊙ (P2 u)) for each gate. Inputs and outputs are [rows, gates, width].

    s ends with a constant 1, whose column of P1 is `constant`. So the map starts as an ordinary low-rank one.
    """

    def __init__(self, semantic_width: int, input_width: int, factors: int, width: int) -> None:
        super().__init__()
        self.semantic = nn.Parameter(0.01 * torch.randn(GATES, semantic_width, factors)) if semantic_width else None
        self.constant = nn.Parameter(torch.ones(GATES * factors))
        self.down = nn.Parameter(torch.randn(GATES, input_width, factors) / input_width**0.5)  # P2
        self.up = nn.Parameter(torch.randn(GATES, factors, width) / (GATES * factors) ** 0.5)  # P3

    def gains(self, semantics: Tensor) -> Tensor:
        """P1 s."""
        constant = self.constant.view(GATES, -1).expand(len(semantics), -1, -1)
        return constant if self.semantic is None else constant + _each_gate(semantics, self.semantic)

    def forward(self, gains: Tensor, inputs: Tensor) -> Tensor:
        return _each_gate(gains * _each_gate(inputs, self.down), self.up).float()


def _each_gate(inputs: Tensor, matrices: Tensor) -> Tensor:
    return torch.bmm(inputs.transpose(0, 1), matrices).transpose(0, 1)


class SEGRU(nn.Module):
    def __init__(
        self, semantic_width: int, input_width: int, factors: int, width: int, dropout: float, layer_norm: bool
    ) -> None:
        super().__init__()
        self.dropout, self.input_width = dropout, input_width
        self.of_input = FactorisedMap(semantic_width, input_width, factors, width)
        self.of_hidden = FactorisedMap(semantic_width, width, factors, width)
        self.of_video = FactorisedMap(semantic_width, width, factors, width)
        self.gain = nn.Parameter(torch.ones(GATES * width)) if layer_norm else None
        self.shift = nn.Parameter(torch.zeros(GATES * width))

    def start(self, semantics: Tensor, video: Tensor) -> State:
        """All that stays the same through a sentence: each gate's dropout masks, P1 s, and the term in v."""

        def keep(width: int) -> Tensor:
            return dropout_mask((len(video), GATES, width), self.dropout, self.training, video.device)

        semantics, width = semantics[:, None] * keep(semantics.shape[1]), video.shape[1]
        return {
            "keep_x": keep(self.input_width),
            "keep_h": keep(width),
            "gains_x": self.of_input.gains(semantics),
            "gains_h": self.of_hidden.gains(semantics),
            "video_term": self.of_video(self.of_video.gains(semantics), video[:, None] * keep(width)),
        }

    def forward(self, inputs: Tensor, hidden: Tensor, fixed: State) -> Tensor:
        outside = self.of_input(fixed["gains_x"], inputs[:, None] * fixed["keep_x"]) + fixed["video_term"]
        own = self.of_hidden(fixed["gains_h"], hidden[:, None] * fixed["keep_h"])
        (outside_gates, outside_candidate), (own_gates, own_candidate) = outside.split(2, 1), own.split(2, 1)
        update, reset = self._normalise(outside_gates + own_gates, slice(0, 2)).sigmoid().split(1, 1)
        candidate = self._normalise(torch.addcmul(outside_candidate, reset, own_candidate), slice(2, 3)).tanh()
        return hidden.lerp(candidate.squeeze(1), update.squeeze(1))

    def _normalise(self, sums: Tensor, gates: slice) -> Tensor:
        shift = self.shift.view(GATES, -1)[gates]
        if self.gain is None:
            return sums + shift
        return torch.addcmul(shift, F.layer_norm(sums, sums.shape[2:]), self.gain.view(GATES, -1)[gates])
