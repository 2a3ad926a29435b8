"""Stepping and teacher forcing for a decoder with one output, written once."""

from abc import abstractmethod

import torch
from torch import Tensor

from reelcap.models.batch import Sentences
from reelcap.models.captioner.base import Captioner, Memory, State
from reelcap.models.layers.kernels import dropout_mask
from reelcap.models.layers.packing import Packing
from reelcap.models.layers.words import WordLayer


class RecurrentCaptioner(Captioner):
    """A step is `read`, `advance` and `project`. Under teacher forcing, only `advance` runs inside the time loop."""

    words: WordLayer
    dropout_rate: float

    @abstractmethod
    def first_state(self, memory: Memory, clips: Tensor) -> State:
        """The decoder's own part of `start`."""

    @abstractmethod
    def advance(self, memory: Memory, state: State, word: Tensor) -> tuple[Tensor, State]:
        """The step's output, and the entries of the state that changed. `state["clip"]` indexes the memory."""

    def read(self, embedded: Tensor) -> Tensor:
        return embedded

    def project(self, output: Tensor, embedded: Tensor) -> Tensor:
        """To the width of the embedding."""
        return output

    def lift(self, memory: Memory, clips: Tensor, hidden: Tensor) -> Tensor | None:
        """What to add to the logits [rows, vocabulary]."""
        return None

    def start(self, memory: Memory, clips: Tensor) -> State:
        shape = 2, len(clips), self.words.embedding.shape[1]
        keep_input, keep_output = dropout_mask(shape, self.dropout_rate, self.training, clips.device)
        return {"clip": clips, "keep_input": keep_input, "keep_output": keep_output, **self.first_state(memory, clips)}

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        embedded = self.words.embed(tokens) * state["keep_input"]
        output, changed = self.advance(memory, state, self.read(embedded))
        hidden = self.project(output, embedded) * state["keep_output"]
        return self.words(hidden, self.lift(memory, state["clip"], hidden)), state | changed

    def score(self, memory: Memory, state: State, sentences: Sentences) -> Tensor:
        packing = Packing(sentences, self.vocabulary.start)
        embedded = self.words.embed(packing.previous) * state["keep_input"][packing.rows]
        running, outputs = self.reorder(state, packing.order), []
        for word in self.read(embedded).split(packing.sizes):
            if len(word) < len(running["clip"]):
                running = {name: tensor[: len(word)] for name, tensor in running.items()}
            output, changed = self.advance(memory, running, word)
            running |= changed
            outputs.append(output)
        hidden = self.project(torch.cat(outputs), embedded) * state["keep_output"][packing.rows]
        lift = self.lift(memory, state["clip"][packing.rows], hidden)
        return packing.pad(self.words.log_probs_of(hidden, packing.targets, lift))
