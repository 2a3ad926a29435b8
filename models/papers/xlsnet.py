"""XLSNet: an X-Linear encoder and decoder around a semantic GRU (Li, Guan and Ni).

docs/methods.md gives the formulas and our choices where the paper is silent.
"""

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.base.errors import ReelcapError
from reelcap.base.settings import VisualSpec
from reelcap.models.batch import Loss
from reelcap.models.captioner.base import Memory, State
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.captioner.recurrent import RecurrentCaptioner
from reelcap.models.config import OwnStage
from reelcap.models.decoding import Vocabulary
from reelcap.models.layers.common import Dropout, masked_mean, positions
from reelcap.models.layers.words import WordLayer
from reelcap.models.papers.features import FeatureConfig, FeatureDropout
from reelcap.models.papers.segru import SEGRU
from reelcap.models.papers.tags import STAGE, CrossFittedDetector, Detector, TagLift, TagProcessor
from reelcap.models.papers.xlinear import XLinear
from reelcap.models.precision import fp32_if_narrow


class XLSNetConfig(FeatureConfig):
    own_stages: ClassVar = {STAGE: OwnStage("tag detector", {"steps": 500, "lr": 1e-3})}

    width: PositiveInt = Field(1024, description="Width of the encoder and decoder, a multiple of twice the heads")
    heads: PositiveInt = Field(8, description="Heads in each X-Linear block")
    encoder_layers: PositiveInt = Field(2, description="X-Linear layers over the frames")
    embedding_width: PositiveInt = Field(300, description="Width of the embedding and the output layer")
    factor_width: PositiveInt = Field(64, description="Rank of SEGRU's factorised matrices")
    semantics: Literal["both", "tags", "classes", "none"] = Field("both", description="The semantics that SEGRU reads")
    tags: PositiveInt = Field(300, description="How many words the detector looks for")
    detector_width: PositiveInt = Field(512, description="Width of the detector's two hidden layers")
    detector_folds: int = Field(1, ge=1, le=16, description="Above 1, so many cross-fitted linear detectors replace it")
    detector_dropout: float = Field(0.75, ge=0, lt=1, description="Dropout on the input of those")
    tag_lift: bool = Field(False, description="Add the detector's evidence for each tag to that word's logit")
    variational_scale: float = Field(1.0, ge=0, le=1, description="SEGRU's share of `model.dropout`")
    layer_norm: bool = Field(True, description="Layer-normalise SEGRU's gates")

    @property
    def tag_count(self) -> int:
        return self.tags if self.semantics in ("both", "tags") else 0

    @property
    def reads_classes(self) -> bool:
        return self.semantics in ("both", "classes")

    def uses_group(self, name: str) -> bool:
        return self.tag_count > 0

    def check_shards(self, visual: VisualSpec, is_new: bool) -> None:
        if self.reads_classes and "classes" not in visual.streams:
            raise ReelcapError(
                f"model.semantics={self.semantics} needs class probabilities, which the shards' encoder does not give: "
                "set model.semantics=tags, or build them with one that has a classifier, such as resnet50"
            )

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"model.width must be a multiple of twice model.heads, which is {2 * self.heads}")
        return self


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention = XLinear(width, heads)
        self.update = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), Dropout(dropout))
        self.norm = nn.LayerNorm(width)

    def forward(self, summary: Tensor, items: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        clips = torch.arange(len(items), device=items.device)
        summary = self.attention(summary, *self.attention.items(items), mask, clips)
        return summary, self.norm(items + self.update(torch.cat([summary[:, None].expand_as(items), items], 2)))


class XLSNet(RecurrentCaptioner):
    Config = XLSNetConfig
    Processor = TagProcessor

    def __init__(self, config: XLSNetConfig, vocabulary: Vocabulary, widths: Mapping[str, int]) -> None:
        super().__init__(config, vocabulary, widths)
        self.config, self.dropout_rate, self.dropout = config, config.dropout, Dropout(config.dropout)
        width, layers = config.width, config.encoder_layers
        self.feature_dropout, self.frames = FeatureDropout(config), nn.Linear(widths["features"], width)
        self.layers = nn.ModuleList(EncoderLayer(width, config.heads, config.dropout) for _ in range(layers))
        self.video, self.video_norm = nn.Linear((layers + 1) * width, width), nn.LayerNorm(width)
        self.attention = XLinear(width, config.heads)
        self.attend, self.attend_norm = nn.Linear(2 * width, width), nn.LayerNorm(width)
        self.context = nn.Linear(2 * width, 2 * width)
        self.output = nn.Linear(width, config.embedding_width)
        self.words = WordLayer(vocabulary, config.embedding_width, tied=True)
        self.cell = SEGRU(
            config.tag_count + (widths["classes"] if config.reads_classes else 0),
            config.embedding_width + width,
            config.factor_width,
            width,
            config.dropout * config.variational_scale,
            config.layer_norm,
        )
        if tags := config.tag_count:
            self.detector = (
                CrossFittedDetector(widths["features"], config.detector_folds, tags, config.detector_dropout)
                if config.detector_folds > 1
                else Detector(widths["features"], config.detector_width, tags, config.dropout)
            )
        self.tag_lift = TagLift(vocabulary, tags, config.embedding_width) if tags and config.tag_lift else None

    def own_stage_modules(self) -> dict[str, nn.Module]:
        return {STAGE: self.detector} if self.config.tag_count else {}

    def own_stage_losses(self, stage: str, visuals: Visuals, labels: Mapping[str, Tensor]) -> dict[str, Loss]:
        return {"tags": Loss(1.0, self.detector.loss(visuals, labels["tags"]))}

    def encode(self, visuals: Visuals) -> Memory:
        items = self.frames(self.feature_dropout(visuals.streams["features"]))
        items = items + positions(items)
        summaries = [masked_mean(items, visuals.mask)]
        for layer in self.layers:
            summary, items = layer(summaries[-1], items, visuals.mask)
            summaries.append(summary)
        video = self.dropout(self.video_norm(self.video(torch.cat(summaries, 1)).float()))
        keys, values = self.attention.items(self.dropout(items))
        memory = {"video": video, "keys": keys, "values": values, "mask": visuals.mask}
        semantics = [video.new_zeros(len(video), 0)]
        if self.config.tag_count:
            semantics.append((logits := self.detector(visuals)).sigmoid())
            if self.tag_lift:
                memory["evidence"] = self.tag_lift.by_token(logits - self.detector.usual_logits())
        if self.config.reads_classes:
            semantics.append(masked_mean(visuals.streams["classes"], visuals.mask))
        return memory | {"s": torch.cat(semantics, 1)}

    def first_state(self, memory: Memory, clips: Tensor) -> State:
        video = memory["video"].index_select(0, clips)
        zeros = torch.zeros_like(video)
        with fp32_if_narrow(self.config.width):
            return {"hidden": zeros, "context": zeros, **self.cell.start(memory["s"].index_select(0, clips), video)}

    def advance(self, memory: Memory, state: State, word: Tensor) -> tuple[Tensor, State]:
        video = memory["video"].index_select(0, state["clip"])
        with fp32_if_narrow(self.config.width):
            hidden = self.cell(torch.cat([word, video + state["context"]], 1), state["hidden"], state)
            seen = self.attention(hidden, memory["keys"], memory["values"], memory["mask"], state["clip"])
            attended = self.attend_norm(self.attend(torch.cat([hidden, seen], 1)).float())
            context = F.glu(self.context(torch.cat([attended, hidden], 1)).float())
        return context, {"hidden": hidden, "context": context}

    def looked_at(self, memory: Memory, before: State, after: State, tokens: Tensor) -> Tensor | None:
        return self.attention.weights(after["hidden"], memory["keys"], memory["mask"], after["clip"])

    def lift(self, memory: Memory, clips: Tensor, hidden: Tensor) -> Tensor | None:
        return self.tag_lift(hidden, memory["evidence"].index_select(0, clips)) if self.tag_lift else None

    def project(self, output: Tensor, embedded: Tensor) -> Tensor:
        return self.output(output)
