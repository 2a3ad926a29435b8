"""A plain LSTM that is shown the clip's mean frame at every word, and again at its output.

It cannot see the order of the frames.
"""

from collections.abc import Mapping

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.base.settings import VisualSpec
from reelcap.base.text.tokenizer import SPECIAL_COUNT
from reelcap.models.batch import Sentences
from reelcap.models.captioner.base import Memory, State, TrainingClips
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.captioner.recurrent import RecurrentCaptioner
from reelcap.models.config import ModelConfig
from reelcap.models.decoding import Vocabulary
from reelcap.models.encoders.text_tower import check_text_tower, embed_words
from reelcap.models.layers.common import LSTM, Cell, Dropout, masked_mean
from reelcap.models.layers.word_prior import WordPrior, match_words
from reelcap.models.layers.words import WordLayer


class PooledConfig(ModelConfig):
    regions: bool = False
    width: PositiveInt = Field(256, description="Width of the embedding and the LSTM")
    feature_dropout: float = Field(0.5, ge=0, lt=1, description="Dropout on the mean frame. Raise it for few clips")
    frame_dropout: float = Field(0, ge=0, lt=1, description="The share of frames dropped from the mean")
    text_encoder: str | None = Field(None, description="For a word prior, the SigLIP model that `--encoder` named")

    def check_shards(self, visual: VisualSpec, is_new: bool) -> None:
        if self.text_encoder and is_new:
            check_text_tower(self.text_encoder, visual.encoder, self.regions)


class Pooled(RecurrentCaptioner):
    Config = PooledConfig

    def __init__(self, config: PooledConfig, vocabulary: Vocabulary, widths: Mapping[str, int]) -> None:
        super().__init__(config, vocabulary, widths)
        self.dropout_rate, self.dropout = config.dropout, Dropout(config.feature_dropout)
        self.frame_dropout, self.text_encoder = Dropout(config.frame_dropout), config.text_encoder
        self.picture = nn.Linear(widths["features"], config.width)
        self.gates = nn.Linear(config.width, 4 * config.width, bias=False)
        self.lstm = LSTM(config.width, config.width)
        self.output = nn.Linear(2 * config.width, 2 * config.width)
        self.words = WordLayer(vocabulary, config.width, tied=True)
        self.prior = WordPrior(vocabulary.size, widths["features"], config.width) if config.text_encoder else None

    def initialise_from(self, clips: TrainingClips) -> None:
        """Fit the word prior. Special tokens are like no clip."""
        if self.prior and self.text_encoder:
            words = [clips.tokenizer.piece(token) for token in range(SPECIAL_COUNT, len(clips.tokenizer))]
            vectors = embed_words(self.text_encoder, words, clips.appearance_width, clips.console)
            means = torch.cat([masked_mean(batch.streams["features"], batch.mask) for batch in clips.visuals()])
            self.prior.fit(F.pad(vectors, (0, 0, SPECIAL_COUNT, 0)), clips.spread, means)

    def encode(self, visuals: Visuals) -> Memory:
        shares = visuals.mask * (self.frame_dropout(visuals.mask.float()) + 1e-3)  # with none left, all count alike
        picture = self.picture(self.dropout(masked_mean(visuals.streams["features"], shares))).float()
        picture = F.layer_norm(picture, picture.shape[1:])
        memory = {"picture": picture, "gates": self.gates(picture)}
        if self.prior:
            memory["likeness"] = self.prior.likeness(masked_mean(visuals.streams["features"], visuals.mask))
        return memory

    def first_state(self, memory: Memory, clips: Tensor) -> State:
        own = self.reorder({name: memory[name] for name in ("picture", "gates")}, clips)
        return own | Cell(*[torch.zeros_like(own["picture"])] * 2)._asdict()

    def read(self, embedded: Tensor) -> Tensor:
        return self.lstm.ahead(embedded)

    def advance(self, memory: Memory, state: State, word: Tensor) -> tuple[Tensor, State]:
        cell = self.lstm.step(word + state["gates"], Cell(state["hidden"], state["content"]))
        return torch.cat([cell.hidden, state["picture"]], 1), cell._asdict()

    def lift(self, memory: Memory, clips: Tensor, hidden: Tensor) -> Tensor | None:
        return self.prior(hidden, memory["likeness"].index_select(0, clips)) if self.prior else None

    def grounding(self, memory: Memory, clips: Tensor, sentences: Sentences) -> Tensor | None:
        return match_words(memory["likeness"], clips, sentences) if self.prior else None

    def project(self, output: Tensor, embedded: Tensor) -> Tensor:
        return output[:, : embedded.shape[1]] + F.glu(self.output(output).float())
