"""A model that shares nothing with a Captioner: its own processor, stage, part, decoder state and files."""

import json
from typing import ClassVar

import torch
from torch import nn

from reelcap.models.batch import Batch, Completions, Loss, Sentences
from reelcap.models.config import ModelConfig, OwnStage
from reelcap.models.decoding import Vocabulary
from reelcap.models.policy import Policy
from reelcap.models.processor import Processor

END = 0


class Words(Processor):
    batch_size = 4

    def __init__(self, card, words):
        super().__init__(card)
        self.words = words

    @classmethod
    def fit(cls, card, config, corpus, start):
        card.max_tokens = 16
        return cls(card, ["", *sorted({word for text in corpus.targets for word in text.split()})]), []

    @classmethod
    def load(cls, card, folder):
        return cls(card, json.loads((folder / "processor-words.json").read_bytes()))

    def files(self):
        return {"processor-words.json": json.dumps(self.words).encode()}

    def __call__(self, clips, device, stage=None, mask_prompts=0.0):
        examples = [clip.examples[0] for clip in clips]
        rows = [(at, text.split()) for at, example in enumerate(examples) for text in example.references or [""]]
        sentences = Sentences.pad([[*(self.words.index(w) for w in text if w in self.words), END] for _, text in rows])
        return Batch(
            ids=[example.id for example in examples],
            inputs=torch.stack([torch.tensor(clip.streams["appearance"]).float().mean(0) for clip in clips]),
            references=Completions(sentences, torch.tensor([at for at, _ in rows])),
            loss_mask=sentences.mask(),
            has_references=torch.tensor([bool(example.references) for example in examples]),
        )

    def decode(self, tokens):
        return " ".join(map(self.piece, tokens)).strip()

    def piece(self, token):
        return self.words[token]

    def has_ended(self, tokens):
        return tokens[-1] == END


class Config(ModelConfig):
    own_stages: ClassVar = {"shrink": OwnStage("shrinking", {"steps": 3, "lr": 0.01})}
    own_parts: ClassVar = {"table": {"lr_scale": 2}}


class Bigram(Policy):
    """The next word follows from the last, and from the clip."""

    Config, Processor = Config, Words

    def __init__(self, card, processor):
        super().__init__(card, processor)
        size = len(processor.words)
        self.vocabulary = Vocabulary(size, start=END, end=END, banned=())
        self.table, self.clip = nn.Embedding(size, size), nn.Linear(card.visual.streams["appearance"], size)

    @property
    def decoder(self):
        return self

    def parts(self):
        return {"table": self.table}

    def encode(self, inputs):
        return self.clip(inputs).tanh()

    def start(self, encoded, examples):
        return examples.tolist()

    def step(self, encoded, state, tokens):
        return (self.table(tokens) + encoded[state]).log_softmax(1), state

    def reorder(self, state, rows):
        return [state[row] for row in rows]

    def log_probs(self, encoded, completions):
        tokens = completions.sentences.tokens
        logits = self.table(nn.functional.pad(tokens[:, :-1], (1, 0))) + encoded[completions.examples, None]
        return logits.log_softmax(2).gather(2, tokens[:, :, None]).squeeze(2) * completions.sentences.mask()

    def losses(self, batch, stage):
        if stage == "shrink":
            return {"size": Loss(1.0, self.encode(batch.inputs).square().sum(1) + self.table.weight.square().mean())}
        return super().losses(batch, stage)
