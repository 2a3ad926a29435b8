"""Layers that several models share.

The recurrent ones are our own because nn.LSTM fails under bf16 autocast on processors without bf16.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.models.layers.kernels import dropout_mask, fused
from reelcap.models.layers.stepwise import StepwiseProduct


class Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return values * dropout_mask(values.shape, self.p, True, values.device) if self.training and self.p else values


def masked_mean(items: Tensor, mask: Tensor) -> Tensor:
    """[rows, items, width] to [rows, width]."""
    return (items * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True)


def log_mask(mask: Tensor) -> Tensor:
    """0 for real items and −∞ for padding."""
    return mask.float().log()


def positions(items: Tensor) -> Tensor:
    """Sinusoids [items, width] to add to [rows, items, width]."""
    count, width = items.shape[1:]
    rates = 1e4 ** (-torch.arange(0, width, 2, device=items.device) / width)
    angles = torch.arange(count, device=items.device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :width]


class Cell(NamedTuple):
    hidden: Tensor
    content: Tensor

    def head(self, rows: int) -> "Cell":
        return Cell(self.hidden[:rows], self.content[:rows]) if rows < len(self.hidden) else self

    def update(self, gates: Tensor) -> "Cell":
        return Cell(*_lstm(gates, self.content))


@fused("lstm")
def _lstm(gates: Tensor, content: Tensor) -> tuple[Tensor, Tensor]:
    write, forget, candidate, show = gates.float().chunk(4, -1)
    content = forget.sigmoid() * content + write.sigmoid() * candidate.tanh()
    return show.sigmoid() * content.tanh(), content


class SplitLSTM(nn.Module):
    """An LSTM cell with two inputs. Under teacher forcing, `ahead` takes the first for all time steps at once."""

    def __init__(self, ahead_width: int, step_width: int, width: int) -> None:
        super().__init__()
        self.ahead = nn.Linear(ahead_width, 4 * width)
        self.recurrent = nn.Linear(step_width + width, 4 * width, bias=False)

    def forward(self, ahead: Tensor, step_input: Tensor, cell: Cell) -> Cell:
        return cell.update(torch.addmm(ahead, torch.cat([step_input, cell.hidden], 1), self.recurrent.weight.T))

    def stepper(self, packed: Tensor, sizes: list[int]) -> Callable[[Tensor, Cell], Cell]:
        """Takes the first input of all steps. Call the result at each, with the second input and the cell."""
        gates = StepwiseProduct(self.ahead(packed), self.recurrent.weight, sizes)
        return lambda step_input, cell: cell.update(gates(torch.cat([step_input, cell.hidden], 1)))


class SplitGRU(nn.Module):
    """A GRU cell that stands in for a SplitLSTM. It leaves the cell's content alone."""

    def __init__(self, ahead_width: int, step_width: int, width: int) -> None:
        super().__init__()
        self.ahead = nn.Linear(ahead_width, 3 * width)
        self.step_input = nn.Linear(step_width, 3 * width, bias=False)
        self.recurrent = nn.Linear(width, 3 * width)

    def forward(self, ahead: Tensor, step_input: Tensor, cell: Cell) -> Cell:
        reset, keep, candidate = (ahead + self.step_input(step_input)).float().chunk(3, 1)
        own_reset, own_keep, own_candidate = self.recurrent(cell.hidden).float().chunk(3, 1)
        candidate = (candidate + (reset + own_reset).sigmoid() * own_candidate).tanh()
        return Cell(candidate.lerp(cell.hidden, (keep + own_keep).sigmoid()), cell.content)


class LSTM(nn.Module):
    """An LSTM whose inputs are all known ahead."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.ahead = nn.Linear(input_width, 4 * width)
        self.recurrent = nn.Linear(width, 4 * width, bias=False)

    def step(self, ahead: Tensor, cell: Cell) -> Cell:
        return cell.update(torch.addmm(ahead, cell.hidden, self.recurrent.weight.T))

    def forward(self, packed: Tensor, sizes: list[int], cell: Cell | None = None) -> Tensor:
        """Inputs laid out by time step, `sizes[t]` rows for step t, to hidden states in the same layout."""
        zeros = torch.zeros(sizes[0], self.recurrent.in_features, device=packed.device)
        cell, hidden = cell or Cell(zeros, zeros), []
        gates = StepwiseProduct(self.ahead(packed), self.recurrent.weight, sizes)
        for rows in sizes:
            cell = cell.head(rows)
            cell = cell.update(gates(cell.hidden))
            hidden.append(cell.hidden)
        return torch.cat(hidden)


class BiLSTM(nn.Module):
    """[rows, items, input width] to [rows, items, 2 × width]. Padding, which comes last, changes no real item."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.forwards, self.backwards = LSTM(input_width, width), LSTM(input_width, width)

    def forward(self, items: Tensor, mask: Tensor) -> Tensor:
        rows, count = mask.shape
        times, row = torch.arange(count, device=mask.device)[:, None], torch.arange(rows, device=mask.device)
        mirrored = torch.where(mask.T, mask.sum(1) - 1 - times, times)  # [items, rows]; its own inverse
        onward = self.forwards(items.transpose(0, 1).flatten(0, 1), [rows] * count).view(count, rows, -1)
        back = self.backwards(items[row, mirrored].flatten(0, 1), [rows] * count).view(count, rows, -1)
        return torch.cat([onward, back[mirrored, row]], 2).transpose(0, 1).contiguous()


class AdditiveAttention(nn.Module):
    """softmax_i(w · tanh(U x_i + W q)) over items x. `keys` gives U x, once for each clip."""

    def __init__(self, item_width: int, query_width: int, width: int) -> None:
        super().__init__()
        self.keys = nn.Linear(item_width, width)
        self.query = nn.Linear(query_width, width, bias=False)
        self.energy = nn.Linear(width, 1, bias=False)

    def forward(self, query: Tensor, keys: Tensor, items: Tensor, prior: Tensor, clips: Tensor) -> Tensor:
        """query [rows, Q] and each row's clip, keys and items [clips, items, ...]; returns the context [rows, D].

        `prior` [clips, items] is added to the logits. It is `log_mask(mask)` where no item is favoured.
        """
        return _attend(self.query(query), keys, items, prior, self.energy.weight, clips)

    def weights(self, query: Tensor, keys: Tensor, prior: Tensor, clips: Tensor) -> Tensor:
        """Those of `forward`, [rows, items]."""
        return _item_weights(self.query(query), keys, prior, self.energy.weight, clips)


@fused("additive")
def _attend(query: Tensor, keys: Tensor, items: Tensor, prior: Tensor, energy: Tensor, clips: Tensor) -> Tensor:
    weights = _item_weights(query, keys, prior, energy, clips)
    return (weights[:, None].to(items.dtype) @ items.index_select(0, clips)).squeeze(1)


def _item_weights(query: Tensor, keys: Tensor, prior: Tensor, energy: Tensor, clips: Tensor) -> Tensor:
    keys, prior = keys.index_select(0, clips), prior.index_select(0, clips)
    return (F.linear((keys + query[:, None]).tanh(), energy).squeeze(2) + prior).softmax(1)
