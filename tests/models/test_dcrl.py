"""DC-RL against the paper's formulas, written out for one sentence with PyTorch's own LSTM cells."""

import pytest
import torch
from torch import nn

from reelcap.models.batch import Sentences
from support import random_visuals, tiny_model

SENTENCE = [5, 9, 4, 7, 3]


def stock_cell(input_weights, hidden_weights, bias):
    cell = nn.LSTMCell(input_weights.shape[1], hidden_weights.shape[1])
    cell.weight_ih.data, cell.weight_hh.data, cell.bias_ih.data = input_weights, hidden_weights, bias
    cell.bias_hh.data.zero_()
    return cell


def joined_cell(split, width):
    """A cell over [the input known ahead; the input of the step]."""
    inputs = torch.cat([split.ahead.weight, split.recurrent.weight[:, :-width]], 1)
    return stock_cell(inputs, split.recurrent.weight[:, -width:], split.ahead.bias)


def plain_cell(lstm):
    return stock_cell(lstm.ahead.weight, lstm.recurrent.weight, lstm.ahead.bias)


def unroll(cell, inputs):
    state, hidden = None, []
    for item in inputs:
        state = cell(item, state)
        hidden.append(state[0])
    return torch.stack(hidden)


def by_the_paper(model, visuals):
    """pˡ, pᵍ and pˢ of each word of SENTENCE."""
    width, words, attention = model.config.width, model.words, model.attention
    embedding = words.embedding * width**0.5
    output = words.embedding if model.config.tie_embeddings else words.projection

    def distribution(hidden):
        return torch.cat([torch.zeros(3), (3 * output @ hidden + words.bias)[3:].softmax(0)])

    frames = visuals.streams["features"][0]
    onward, back = plain_cell(model.encoder.forwards), plain_cell(model.encoder.backwards)
    x = torch.cat([unroll(onward, frames), unroll(back, frames.flip(0)).flip(0)], 1)
    x = (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
    lstm2, lstm4 = joined_cell(model.local, width), joined_cell(model.self_learning, width)
    first = model.first_cell(x.mean(0))
    local = own = (first[:width].tanh(), first[width:])
    p_own = torch.eye(len(embedding))[2]
    hiddens, p = [], {"local": [], "context": [], "self_learning": []}
    for previous in [2, *SENTENCE[:-1]]:
        c = attention.energy((attention.keys(x) + attention.query(local[0])).tanh())[:, 0].softmax(0) @ x
        local = lstm2(torch.cat([embedding[previous], c]), local)
        own = lstm4(torch.cat([c, p_own @ embedding]), own)
        p_own = distribution(own[0])
        hiddens.append(local[0])
        p["local"].append(distribution(local[0]))
        p["self_learning"].append(p_own)
    h = torch.stack(hiddens)
    p["context"] = [distribution(row) for row in unroll(plain_cell(model.context), (h @ h.T).softmax(1) @ h)]
    return {name: torch.stack(rows)[range(len(SENTENCE)), SENTENCE] for name, rows in p.items()}


@pytest.mark.parametrize("tied", [False, True])
@torch.no_grad()
def test_losses_and_mixture_follow_the_paper(tied):
    model, visuals, clips = tiny_model(tie_embeddings=tied), random_visuals([5]), torch.tensor([0])
    for weight in model.parameters():
        weight.normal_(std=0.5)
    p, memory, sentences = by_the_paper(model, visuals), model.encode(visuals), Sentences.pad([SENTENCE])

    losses = model.cross_entropy(memory, model.start(memory, clips), sentences)
    assert {name: loss.weight for name, loss in losses.items()} == {"local": 1, "context": 0.8, "self_learning": 0.8}
    for name, loss in losses.items():
        torch.testing.assert_close(loss.values[0], -p[name].log())

    mixture = 0.8 * p["local"] + 0.2 * p["self_learning"]
    torch.testing.assert_close(model.score(memory, model.start(memory, clips), sentences)[0], mixture.log())

    ((weight, values),) = model.auxiliary_losses(memory, clips, sentences).values()
    assert weight == 0.1
    torch.testing.assert_close(values[0], -p["context"].log())
