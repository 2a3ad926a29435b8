"""NIC (Vinyals et al. 2015), the model of pivot captioning: the picture is only an LSTM's first input."""

from collections.abc import Mapping

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from reelcap.models.captioner.base import Memory, State
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.captioner.recurrent import RecurrentCaptioner
from reelcap.models.config import ModelConfig
from reelcap.models.decoding import Vocabulary
from reelcap.models.layers.common import LSTM, Cell, Dropout, masked_mean
from reelcap.models.layers.words import WordLayer

FORGET_BIAS = 2.0  # the cell is the picture's only store, and without this it starts by losing half at every word


class NICConfig(ModelConfig):
    regions: bool = False
    width: PositiveInt = Field(512, description="Width of the embedding and the LSTM")
    tie_embeddings: bool = Field(False, description="Share the embedding with the output layer")
    uniform_init: PositiveFloat | None = Field(None, description="Start all weights within ± this, as in the paper")


class NIC(RecurrentCaptioner):
    Config = NICConfig

    def __init__(self, config: NICConfig, vocabulary: Vocabulary, widths: Mapping[str, int]) -> None:
        super().__init__(config, vocabulary, widths)
        self.dropout_rate, self.dropout = config.dropout, Dropout(config.dropout)
        self.picture = nn.Linear(widths["features"], config.width)
        self.lstm = LSTM(config.width, config.width)
        self.words = WordLayer(vocabulary, config.width, config.tie_embeddings)
        self.picture_norm = (
            nn.Identity() if config.uniform_init else nn.LayerNorm(config.width, elementwise_affine=False)
        )
        nn.init.constant_(self.lstm.ahead.bias.chunk(4)[1], FORGET_BIAS)
        if config.uniform_init:
            # The paper's SGD rate is meant for weights of this size that nothing amplifies.
            self.words.scale = self.words.gain = 1.0
            for weight in self.parameters():
                nn.init.uniform_(weight, -config.uniform_init, config.uniform_init)

    def encode(self, visuals: Visuals) -> Memory:
        picture = self.picture(self.dropout(masked_mean(visuals.streams["features"], visuals.mask)))
        zeros = torch.zeros(picture.shape, device=picture.device)
        return Cell(zeros, zeros).update(self.lstm.ahead(self.picture_norm(picture)))._asdict()

    def first_state(self, memory: Memory, clips: Tensor) -> State:
        return self.reorder(memory, clips)

    def read(self, embedded: Tensor) -> Tensor:
        return self.lstm.ahead(embedded)

    def advance(self, memory: Memory, state: State, word: Tensor) -> tuple[Tensor, State]:
        cell = self.lstm.step(word, Cell(state["hidden"], state["content"]))
        return cell.hidden, cell._asdict()
