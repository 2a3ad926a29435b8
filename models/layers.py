"""Layers that several models share."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from reelcap.models.interface import Vocabulary

# Low enough for a probability of exactly zero, yet finite, so that no gradient becomes NaN.
BANNED_LOGIT = -1e4


def dropout_mask(like: Tensor, rows: int, width: int, rate: float, training: bool) -> Tensor:
    """One mask for each sentence, to be used at every time step."""
    return F.dropout(torch.ones(rows, width, device=like.device), rate, training)


class Cell(NamedTuple):
    hidden: Tensor
    content: Tensor

    def head(self, rows: int) -> "Cell":
        return Cell(self.hidden[:rows], self.content[:rows])


class SplitLSTM(nn.Module):
    """An LSTM cell with two inputs. Under teacher forcing, `ahead` takes the first for all time steps at once."""

    def __init__(self, ahead_width: int, step_width: int, width: int) -> None:
        super().__init__()
        self.ahead = nn.Linear(ahead_width, 4 * width)
        self.recurrent = nn.Linear(step_width + width, 4 * width, bias=False)

    def forward(self, ahead: Tensor, step_input: Tensor, cell: Cell) -> Cell:
        gates = ahead + self.recurrent(torch.cat([step_input, cell.hidden], 1))
        write, forget, candidate, show = gates.float().chunk(4, 1)
        content = forget.sigmoid() * cell.content + write.sigmoid() * candidate.tanh()
        return Cell(show.sigmoid() * content.tanh(), content)


class BiLSTM(nn.Module):
    """[clips, frames, input width] to [clips, frames, 2 × width]. Padding frames are not read."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_width, width, batch_first=True, bidirectional=True)

    def forward(self, items: Tensor, mask: Tensor) -> Tensor:
        packed = pack_padded_sequence(items, mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.lstm(packed)[0], batch_first=True, total_length=mask.shape[1])[0]


class AdditiveAttention(nn.Module):
    """softmax_i(w · tanh(U x_i + W q)) over items x. `keys` gives U x, once for each clip."""

    def __init__(self, item_width: int, query_width: int, width: int) -> None:
        super().__init__()
        self.keys = nn.Linear(item_width, width)
        self.query = nn.Linear(query_width, width, bias=False)
        self.energy = nn.Linear(width, 1, bias=False)

    def forward(self, query: Tensor, keys: Tensor, items: Tensor, mask: Tensor) -> Tensor:
        """query [rows, Q], keys and items [rows, items, ...], mask [rows, items]; returns the context [rows, D]."""
        energies = self.energy((keys + self.query(query)[:, None]).tanh()).squeeze(2)
        weights = energies.float().masked_fill(~mask, -torch.inf).softmax(1)
        return (weights[:, None].to(items.dtype) @ items).squeeze(1)


class WordLayer(nn.Module):
    """The embedding and the output layer, which may share their matrix."""

    ban: Tensor

    def __init__(self, vocabulary: Vocabulary, width: int, tied: bool) -> None:
        super().__init__()
        self.scale = width**0.5
        self.embedding = nn.Parameter(torch.randn(vocabulary.size, width) / self.scale)
        self.projection = None if tied else nn.Parameter(torch.randn(vocabulary.size, width) / self.scale)
        self.bias = nn.Parameter(torch.zeros(vocabulary.size))
        ban = torch.zeros(vocabulary.size)
        ban[list(vocabulary.banned)] = BANNED_LOGIT
        self.register_buffer("ban", ban, persistent=False)

    def embed(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.embedding) * self.scale

    def expect(self, log_probs: Tensor) -> Tensor:
        """The expected embedding under a distribution over words."""
        return (log_probs.exp() @ self.embedding) * self.scale

    def forward(self, hidden: Tensor) -> Tensor:
        """fp32 log-probabilities of the next word."""
        matrix = self.embedding if self.projection is None else self.projection
        return F.linear(hidden, matrix, self.bias + self.ban).log_softmax(-1, dtype=torch.float32)


def pick(log_probs: Tensor, tokens: Tensor) -> Tensor:
    """[rows, vocabulary] and [rows] to each row's value for its token."""
    return log_probs.gather(1, tokens[:, None]).squeeze(1)
