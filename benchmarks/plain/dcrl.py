import math

import torch
from torch import nn
from torch.nn import functional as F

from plain.words import Words, negative_log_likelihood, shifted


class PlainDCRL(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.config, self.vocabulary = config, _ = model.config, model.vocabulary
        width, items, features = config.width, 2 * config.encoder_width, model.encoder.forwards.ahead.in_features
        self.dropout = nn.Dropout(config.dropout)
        self.encoder = nn.LSTM(features, config.encoder_width, batch_first=True, bidirectional=True)
        self.keys = nn.Linear(items, config.attention_width)
        self.query = nn.Linear(width, config.attention_width, bias=False)
        self.energy = nn.Linear(config.attention_width, 1, bias=False)
        self.first_cell = nn.Linear(items, 2 * width)
        self.words = Words(model.words, model.vocabulary)
        self.local, self.self_learning = nn.LSTMCell(width + items, width), nn.LSTMCell(items + width, width)
        self.context = nn.LSTM(width, width, batch_first=True)

    def start(self, streams):
        items = self.encoder(self.dropout(streams["features"]) * self.config.feature_scale)[0]
        items = self.dropout(F.layer_norm(items, items.shape[2:]))
        hidden, content = self.first_cell(items.mean(1)).chunk(2, 1)
        first = torch.full((len(items),), self.vocabulary.start, device=items.device)
        return {
            "items": items,
            "keys": self.keys(items),
            "keep_input": self.dropout(torch.ones_like(hidden)),
            "keep_output": self.dropout(torch.ones_like(hidden)),
            "hidden": hidden.tanh(),
            "content": content,
            "own_hidden": hidden.tanh(),
            "own_content": content,
            "expected": self.words.embed(first),
        }

    def step(self, state, tokens):
        state = self._own_step(self._local_step(state, tokens))
        local, share = self.words(state["hidden"] * state["keep_output"]), self.config.local_share
        return torch.logaddexp(local + math.log(share), state["own"] + math.log(1 - share)), state

    def cross_entropy(self, streams, tokens, mask, counted):
        state, hidden, local, own = self.start(streams), [], [], []
        for previous in shifted(tokens, self.vocabulary.start):
            state = self._own_step(self._local_step(state, previous))
            hidden.append(state["hidden"])
            local.append(self.words(state["hidden"] * state["keep_output"]))
            own.append(state["own"])
        context = self._extract(torch.stack(hidden, 1), mask, state)
        return (
            negative_log_likelihood(torch.stack(local, 1), tokens, counted)
            + self.config.context_weight * negative_log_likelihood(context, tokens, counted)
            + self.config.self_learning_weight * negative_log_likelihood(torch.stack(own, 1), tokens, counted)
        )

    def auxiliary_losses(self, streams, tokens, mask, counted):
        state, hidden = self.start(streams), []
        for previous in shifted(tokens, self.vocabulary.start):
            state = self._local_step(state, previous)
            hidden.append(state["hidden"])
        context = self._extract(torch.stack(hidden, 1), mask, state)
        return self.config.rl_context_weight * negative_log_likelihood(context, tokens, counted)

    def _local_step(self, state, tokens):
        weights = self.energy((state["keys"] + self.query(state["hidden"])[:, None]).tanh()).softmax(1)
        seen = torch.bmm(weights.mT, state["items"]).squeeze(1)
        inputs = torch.cat([self.words.embed(tokens) * state["keep_input"], seen], 1)
        hidden, content = self.local(inputs, (state["hidden"], state["content"]))
        return state | {"seen": seen, "hidden": hidden, "content": content}

    def _own_step(self, state):
        inputs = torch.cat([state["seen"], state["expected"] * state["keep_input"]], 1)
        hidden, content = self.self_learning(inputs, (state["own_hidden"], state["own_content"]))
        own = self.words(hidden * state["keep_output"])
        expected = own.exp() @ self.words.embedding.weight * self.words.scale
        return state | {"own_hidden": hidden, "own_content": content, "own": own, "expected": expected}

    def _extract(self, hidden, mask, state):
        beta = (hidden @ hidden.mT).masked_fill(~mask[:, None], -torch.inf).softmax(2)
        return self.words(self.context(beta @ hidden)[0] * state["keep_output"][:, None])

    def rearranged(self, weights):
        """reelcap's weights, or their gradients, under this model's names."""
        own = {name.removeprefix("attention."): weights[name] for name in weights if name.startswith(("att", "first"))}
        for old, new in {"encoder.forwards": "encoder.{}_l0", "encoder.backwards": "encoder.{}_l0_reverse"}.items():
            own |= _lstm(weights, old, new)
        own |= _lstm(weights, "context", "context.{}_l0")
        for name in ("local", "self_learning"):
            own |= _lstm(weights, name, name + ".{}")
        return own | Words.rearranged(weights)


def _lstm(weights, old, new):
    recurrent = weights[f"{old}.recurrent.weight"]
    width = len(recurrent) // 4
    return {
        new.format("weight_ih"): torch.cat([weights[f"{old}.ahead.weight"], recurrent[:, :-width]], 1),
        new.format("weight_hh"): recurrent[:, -width:],
        new.format("bias_ih"): weights[f"{old}.ahead.bias"],
    }
