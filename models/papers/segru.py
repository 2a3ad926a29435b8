"""SEGRU: a GRU whose matrices depend on the clip's semantics, with variational dropout and layer norm."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.models.captioner.base import State
from reelcap.models.layers.kernels import dropout_mask, fused

GATES = 3  # update, reset and candidate


class FactorisedMap(nn.Module):
    """F(s, u) = P3((P1 s) ⊙ (P2 u)) for each gate. Inputs and outputs are [gates, rows, width].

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
        constant = self.constant.view(GATES, 1, -1).expand(-1, semantics.shape[1], -1)
        return constant if self.semantic is None else constant + torch.bmm(semantics, self.semantic)

    def forward(self, gains: Tensor, inputs: Tensor) -> Tensor:
        return torch.bmm(torch.bmm(inputs, self.down) * gains, self.up)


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
        """All that stays the same through a sentence, as [rows, gates, width]: P1 s, the term in v, dropout masks."""
        rows, width = video.shape
        widths = {"keep_s": semantics.shape[1], "keep_v": width, "keep_x": self.input_width, "keep_h": width}
        fixed = {
            name: dropout_mask((rows, GATES, size), self.dropout, True, video.device)
            for name, size in widths.items()
            if self.training and self.dropout
        }
        semantics, video = (
            _for_gates(semantics, fixed.pop("keep_s", None)),
            _for_gates(video, fixed.pop("keep_v", None)),
        )
        by_gate = {
            "gains_x": self.of_input.gains(semantics),
            "gains_h": self.of_hidden.gains(semantics),
            "video_term": self.of_video(self.of_video.gains(semantics), video).float(),
        }
        return fixed | {name: values.transpose(0, 1) for name, values in by_gate.items()}

    def forward(self, inputs: Tensor, hidden: Tensor, fixed: State) -> Tensor:
        outside = self.of_input(fixed["gains_x"].transpose(0, 1), _for_gates(inputs, fixed.get("keep_x")))
        own = self.of_hidden(fixed["gains_h"].transpose(0, 1), _for_gates(hidden, fixed.get("keep_h")))
        update = _update if self.gain is None else _normed_update
        return update(outside, own, fixed["video_term"], hidden, self.gain, self.shift)


def _for_gates(values: Tensor, keep: Tensor | None) -> Tensor:
    """[rows, width] to [gates, rows, width]."""
    return values.expand(GATES, -1, -1) if keep is None else keep.transpose(0, 1) * values


def _update(outside: Tensor, own: Tensor, video: Tensor, hidden: Tensor, gain: Tensor | None, shift: Tensor) -> Tensor:
    def normalise(sums: Tensor, gates: slice) -> Tensor:
        moved = shift.view(GATES, 1, -1)[gates]
        if gain is None:
            return sums + moved
        return torch.addcmul(moved, F.layer_norm(sums, sums.shape[2:]), gain.view(GATES, 1, -1)[gates])

    outside_gates, outside_candidate = (outside + video.transpose(0, 1)).split(2)
    own_gates, own_candidate = own.float().split(2)
    update, reset = normalise(outside_gates + own_gates, slice(0, 2)).sigmoid()
    candidate = normalise(torch.addcmul(outside_candidate, reset, own_candidate), slice(2, 3)).tanh()
    return hidden.lerp(candidate.squeeze(0), update)


_normed_update = fused("segru")(_update)
