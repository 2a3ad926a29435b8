"""DC-RL: a local and a self-learning decoder, mixed, with a context extractor as a training loss.

doi 10.13245/j.hust.230101. docs/methods.md gives the formulas and our choices where the paper is silent.
"""

import math
from collections.abc import Mapping

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.models.batch import Loss, Sentences
from reelcap.models.captioner.base import Captioner, Memory, State
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.decoding import Vocabulary
from reelcap.models.layers.common import (
    LSTM,
    AdditiveAttention,
    BiLSTM,
    Cell,
    Dropout,
    SplitLSTM,
    log_mask,
    masked_mean,
)
from reelcap.models.layers.kernels import dropout_mask
from reelcap.models.layers.packing import Packing
from reelcap.models.layers.siblings import siblings, take
from reelcap.models.layers.words import WordLayer
from reelcap.models.papers.features import FeatureConfig, FeatureDropout


class DCRLConfig(FeatureConfig):
    width: PositiveInt = Field(1024, description="Width of the embedding and the decoders")
    encoder_width: PositiveInt = Field(1024, description="Width of each direction of the frame LSTM")
    feature_scale: PositiveFloat = Field(1.0, description="Scales that LSTM's input. Below 1 it memorises more slowly")
    attention_width: PositiveInt = Field(1024, description="Width of the additive attention")
    tie_embeddings: bool = Field(False, description="Share the embedding with the output layer")
    self_learning: bool = Field(True, description="Use the self-learning decoder")
    context: bool = Field(True, description="Use the context extractor")
    context_weight: float = Field(0.8, ge=0, description="λ1, the context extractor's loss weight")
    self_learning_weight: float = Field(0.8, ge=0, description="λ2, the self-learning decoder's loss weight")
    rl_context_weight: float = Field(0.1, ge=0, description="λ, the context extractor's weight in `scst`")
    local_share: float = Field(0.8, gt=0, lt=1, description="γ, the local decoder's share of the mixture")


class DCRL(Captioner):
    Config = DCRLConfig

    def __init__(self, config: DCRLConfig, vocabulary: Vocabulary, widths: Mapping[str, int]) -> None:
        super().__init__(config, vocabulary, widths)
        self.config = config
        width, item_width = config.width, 2 * config.encoder_width
        self.dropout, self.feature_dropout = Dropout(config.dropout), FeatureDropout(config)
        self.encoder = BiLSTM(widths["features"], config.encoder_width)
        self.attention = AdditiveAttention(item_width, width, config.attention_width)
        self.words = WordLayer(vocabulary, width, config.tie_embeddings)  # W_e, and the W_p of all three outputs
        self.first_cell = nn.Linear(item_width, 2 * width)
        self.local = SplitLSTM(width, item_width, width)  # LSTM2
        if config.context:
            self.context = LSTM(width, width)  # LSTM3
        if config.self_learning:
            self.self_learning = SplitLSTM(item_width, width, width)  # LSTM4

    def encode(self, visuals: Visuals) -> Memory:
        features = self.feature_dropout(visuals.streams["features"]) * self.config.feature_scale
        items = self.encoder(features, visuals.mask)
        items = self.dropout(F.layer_norm(items, items.shape[2:]))  # as loud as the words that they join
        first = self.first_cell(masked_mean(items, visuals.mask)).float()
        return {"keys": self.attention.keys(items), "items": items, "prior": log_mask(visuals.mask), "first": first}

    def start(self, memory: Memory, clips: Tensor) -> State:
        hidden, content = memory["first"].index_select(0, clips).chunk(2, 1)
        state = {
            "clip": clips,
            "row": torch.arange(len(clips), device=clips.device),  # after `reorder`, each row's parent
            "local_hidden": hidden.tanh(),
            "local_content": content,
            "keep_input": dropout_mask(hidden.shape, self.config.dropout, self.training, clips.device),
            "keep_output": dropout_mask(hidden.shape, self.config.dropout, self.training, clips.device),
        }
        if self.config.self_learning:
            expected = self.words.embed(torch.full_like(clips, self.vocabulary.start))  # W_e pˢ
            state |= {"self_hidden": state["local_hidden"], "self_content": content, "expected": expected}
        return state

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Only LSTM2 reads the token. Sibling beams share the attention and the self-learning decoder."""
        eldest, places = siblings(state["row"])
        shared = state if eldest is None else self.reorder(state, eldest)
        context = self.attention(shared["local_hidden"], *_frames(memory), shared["clip"])
        words = self.local.ahead(self.words.embed(tokens) * state["keep_input"])
        local = self.local(words, take(context, places), Cell(state["local_hidden"], state["local_content"]))
        rows, output = torch.arange(len(tokens), device=tokens.device), local.hidden * state["keep_output"]
        state = state | {"row": rows, "local_hidden": local.hidden, "local_content": local.content}
        if not self.config.self_learning:
            return self.words(output), state
        own = Cell(shared["self_hidden"], shared["self_content"])
        own = self.self_learning(self.self_learning.ahead(context), shared["expected"] * shared["keep_input"], own)
        log_probs, probs = self.words.mixed(output, own.hidden * shared["keep_output"], self.config.local_share, places)
        changed = {"self_hidden": own.hidden, "self_content": own.content, "expected": self.words.expect(probs)}
        return log_probs, state | {name: take(values, places) for name, values in changed.items()}

    def looked_at(self, memory: Memory, before: State, after: State, tokens: Tensor) -> Tensor | None:
        return self.attention.weights(before["local_hidden"], memory["keys"], memory["prior"], before["clip"])

    def score(self, memory: Memory, state: State, sentences: Sentences) -> Tensor:
        packing = Packing(sentences, self.vocabulary.start)
        hidden, contexts = self._run_local(memory, state, packing)
        log_probs = self._log_probs(hidden, state, packing)
        if self.config.self_learning:
            log_probs = self._mix(log_probs, self._run_self_learning(contexts, state, packing))
        return packing.pad(log_probs)

    def cross_entropy(self, memory: Memory, state: State, references: Sentences) -> dict[str, Loss]:
        """L = Lˡ + λ1 Lᵍ + λ2 Lˢ."""
        packing = Packing(references, self.vocabulary.start)
        hidden, contexts = self._run_local(memory, state, packing)
        config, outputs = self.config, {"local": (1.0, self._log_probs(hidden, state, packing))}
        if config.context:
            outputs["context"] = config.context_weight, self._run_context(hidden, state, packing)
        if config.self_learning:
            outputs["self_learning"] = config.self_learning_weight, self._run_self_learning(contexts, state, packing)
        return {name: Loss(weight, -packing.pad(values)) for name, (weight, values) in outputs.items()}

    def auxiliary_losses(self, memory: Memory, clips: Tensor, references: Sentences) -> dict[str, Loss]:
        """The λ Lᵍ of L = Lʳ + λ Lᵍ."""
        if not self.config.context:
            return {}
        state, packing = self.start(memory, clips), Packing(references, self.vocabulary.start)
        hidden, _ = self._run_local(memory, state, packing)
        values = -packing.pad(self._run_context(hidden, state, packing))
        return {"context": Loss(self.config.rl_context_weight, values)}

    def word_weights(self, sentence: Tensor, mask: Tensor) -> Tensor:
        """β = row-softmax(H Hᵀ), for the local states [rows, time, width]."""
        return (sentence @ sentence.mT).float().masked_fill(~mask[:, None], -torch.inf).softmax(2)

    def _run_local(self, memory: Memory, state: State, packing: Packing) -> tuple[Tensor, Tensor]:
        """hˡ and c for every token, packed."""
        words = self.words.embed(packing.previous) * state["keep_input"][packing.rows]
        advance, clips = self.local.stepper(words, packing.sizes), state["clip"][packing.order]
        cell = Cell(state["local_hidden"][packing.order], state["local_content"][packing.order])
        hidden, contexts = [], []
        for rows in packing.sizes:
            cell = cell.head(rows)
            contexts.append(self.attention(cell.hidden, *_frames(memory), clips[:rows]))
            cell = advance(contexts[-1], cell)
            hidden.append(cell.hidden)
        return torch.cat(hidden), torch.cat(contexts)

    def _run_self_learning(self, contexts: Tensor, state: State, packing: Packing) -> Tensor:
        """log pˢ of every target, packed. This decoder reads its own last distribution, never the true word."""
        state = self.reorder(state, packing.order)
        cell, expected = Cell(state["self_hidden"], state["self_content"]), state["expected"]
        advance, predict = self.self_learning.stepper(contexts, packing.sizes), self.words.stepper(packing.sizes)
        picked = []
        for targets in packing.targets.split(packing.sizes):
            rows = len(targets)
            cell = advance(expected * state["keep_input"][:rows], cell.head(rows))
            log_probs, expected = predict(cell.hidden * state["keep_output"][:rows], targets)
            picked.append(log_probs)
        return torch.cat(picked)

    def _run_context(self, hidden: Tensor, state: State, packing: Packing) -> Tensor:
        """log pᵍ of every target, packed. β sees later words, so this is for training only."""
        sentence = packing.pad(hidden)
        beta = self.word_weights(sentence, packing.mask)
        extracted = self.context(packing.pack(beta @ sentence), packing.sizes)
        return self._log_probs(extracted, state, packing)

    def _log_probs(self, hidden: Tensor, state: State, packing: Packing) -> Tensor:
        return self.words.log_probs_of(hidden * state["keep_output"][packing.rows], packing.targets)

    def _mix(self, local: Tensor, own: Tensor) -> Tensor:
        """log(γ pˡ + (1 − γ) pˢ)."""
        share = self.config.local_share
        return torch.logaddexp(local + math.log(share), own + math.log(1 - share))


def _frames(memory: Memory) -> tuple[Tensor, Tensor, Tensor]:
    return memory["keys"], memory["items"], memory["prior"]
