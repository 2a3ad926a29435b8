import copy

import torch
from torch import nn
from torch.nn import functional as F

from plain.words import Words, negative_log_likelihood, shifted
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.layers.common import positions

SOURCES, PROJECTIONS = ("of_input", "of_hidden", "of_video"), {"query": ("q", "v1"), "items": ("k", "v2")}


class XLinear(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, head = heads, width // heads
        self.q, self.v1, self.k, self.v2 = (
            nn.Sequential(nn.Linear(width, width), nn.GroupNorm(heads, width), nn.CELU(1.3)) for _ in range(4)
        )
        self.bilinear, self.spatial = nn.Linear(head, head // 2), nn.Linear(head // 2, 1)
        self.channel = nn.Linear(head // 2, head)

    def prepare(self, items):
        return [maps(items.flatten(0, 1)).view(*items.shape[:2], self.heads, -1) for maps in (self.k, self.v2)]

    def forward(self, query, keys, values):
        asked, own_value = (maps(query).view(len(query), self.heads, -1) for maps in (self.q, self.v1))
        joint = self.bilinear(asked[:, None] * keys).relu()
        weights, gate = self.spatial(joint).softmax(1), self.channel(joint.mean(1)).sigmoid()
        return (own_value * (weights * values).sum(1) * gate).flatten(1)


class EncoderLayer(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.attention, self.norm = XLinear(width, heads), nn.LayerNorm(width)
        self.update = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Dropout(dropout))

    def forward(self, summary, items):
        summary = self.attention(summary, *self.attention.prepare(items))
        return summary, self.norm(items + self.update(torch.cat([summary[:, None].expand_as(items), items], 2)))


class Factorised(nn.Module):
    def __init__(self, semantics, inputs, factors, width):
        super().__init__()
        self.semantic = nn.Linear(semantics, factors)
        self.down, self.up = nn.Linear(inputs, factors, bias=False), nn.Linear(factors, width, bias=False)

    def forward(self, gains, inputs):
        return self.up(gains * self.down(inputs))


class Gate(nn.Module):
    def __init__(self, semantics, inputs, factors, width, dropout):
        super().__init__()
        self.of_input, self.of_hidden, self.of_video = (
            Factorised(semantics, size, factors, width) for size in (inputs, width, width)
        )
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)

    def start(self, semantics, video):
        semantics = self.dropout(semantics)
        return {
            "keep_x": self.dropout(video.new_ones(len(video), self.of_input.down.in_features)),
            "keep_h": self.dropout(torch.ones_like(video)),
            "gains_x": self.of_input.semantic(semantics),
            "gains_h": self.of_hidden.semantic(semantics),
            "video": self.of_video(self.of_video.semantic(semantics), self.dropout(video)),
        }

    def forward(self, state, gate, inputs, reset=None):
        outside = self.of_input(state[gate, "gains_x"], inputs * state[gate, "keep_x"]) + state[gate, "video"]
        own = self.of_hidden(state[gate, "gains_h"], state["hidden"] * state[gate, "keep_h"])
        return self.norm(outside + (own if reset is None else reset * own))


class PlainXLSNet(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.config, self.vocabulary = config, _ = model.config, model.vocabulary
        width, embedding, layers = config.width, config.embedding_width, config.encoder_layers
        self.dropout = nn.Dropout(config.dropout)
        self.frames = nn.Linear(model.frames.in_features, width)
        self.layers = nn.ModuleList(EncoderLayer(width, config.heads, config.dropout) for _ in range(layers))
        self.video, self.video_norm = nn.Linear((layers + 1) * width, width), nn.LayerNorm(width)
        self.attention = XLinear(width, config.heads)
        self.attend, self.attend_norm = nn.Linear(2 * width, width), nn.LayerNorm(width)
        self.context, self.output = nn.Linear(2 * width, 2 * width), nn.Linear(width, embedding)
        self.words = Words(model.words, model.vocabulary)
        sizes = model.cell.of_input.semantic.shape[1], embedding + width, config.factor_width, width
        self.gates = nn.ModuleList(Gate(*sizes, config.dropout * config.variational_scale) for _ in range(3))
        self.detector = copy.deepcopy(model.detector).requires_grad_(False)  # linear layers
        self.tag_lift = copy.deepcopy(model.tag_lift)

    def start(self, streams):
        items = self.frames(self.dropout(streams["features"]))
        items = items + positions(items)
        summaries = [items.mean(1)]
        for layer in self.layers:
            summary, items = layer(summaries[-1], items)
            summaries.append(summary)
        video = self.dropout(self.video_norm(self.video(torch.cat(summaries, 1))))
        keys, values = self.attention.prepare(self.dropout(items))
        logits = self.detector(Visuals(streams, torch.ones_like(items[:, :, 0], dtype=torch.bool)))
        classes = [streams["classes"].mean(1)] if self.config.reads_classes else []
        semantics, zeros = torch.cat([logits.sigmoid(), *classes], 1), torch.zeros_like(video)
        state = {"video": video, "keys": keys, "values": values, "hidden": zeros, "context": zeros}
        if self.tag_lift:
            state["evidence"] = self.tag_lift.by_token(logits - self.detector.usual_logits())
        for name in ("keep_input", "keep_output"):
            state[name] = self.dropout(video.new_ones(len(video), self.config.embedding_width))
        for number, gate in enumerate(self.gates):
            state |= {(number, name): value for name, value in gate.start(semantics, video).items()}
        return state

    def step(self, state, tokens):
        inputs = torch.cat([self.words.embed(tokens) * state["keep_input"], state["video"] + state["context"]], 1)
        update, reset = (self.gates[gate](state, gate, inputs).sigmoid() for gate in (0, 1))
        hidden = (1 - update) * state["hidden"] + update * self.gates[2](state, 2, inputs, reset).tanh()
        seen = self.attention(hidden, state["keys"], state["values"])
        attended = self.attend_norm(self.attend(torch.cat([hidden, seen], 1)))
        context = F.glu(self.context(torch.cat([attended, hidden], 1)))
        output = self.output(context) * state["keep_output"]
        lift = self.tag_lift(output, state["evidence"]) if self.tag_lift else None
        return self.words(output, lift), state | {"hidden": hidden, "context": context}

    def cross_entropy(self, streams, tokens, mask, counted):
        state, outputs = self.start(streams), []
        for previous in shifted(tokens, self.vocabulary.start):
            log_probs, state = self.step(state, previous)
            outputs.append(log_probs)
        return negative_log_likelihood(torch.stack(outputs, 1), tokens, counted)

    def auxiliary_losses(self, streams, tokens, mask, counted):
        return 0

    def rearranged(self, weights):
        """reelcap's weights, or their gradients, under this model's names."""
        own = {name: weights[name] for name, _ in self.named_parameters() if name in weights}
        parts = {"linear.weight": "0.weight", "linear.bias": "0.bias", "gain": "1.weight", "shift": "1.bias"}
        for block in (name for name, module in self.named_modules() if isinstance(module, XLinear)):
            for both, halves in PROJECTIONS.items():
                for old, new in parts.items():
                    for half, values in zip(halves, weights[f"{block}.{both}.{old}"].chunk(2), strict=True):
                        own[f"{block}.{half}.{new}"] = values
        for gate in range(3):
            own[f"gates.{gate}.norm.weight"] = weights["cell.gain"].chunk(3)[gate]
            own[f"gates.{gate}.norm.bias"] = weights["cell.shift"].chunk(3)[gate]
            for source in SOURCES:
                own[f"gates.{gate}.{source}.semantic.bias"] = weights[f"cell.{source}.constant"].chunk(3)[gate]
                for matrix in ("semantic", "down", "up"):
                    own[f"gates.{gate}.{source}.{matrix}.weight"] = weights[f"cell.{source}.{matrix}"][gate].T
        return own | Words.rearranged(weights)
