"""CTA: video-guided translation with cross and temporal attention (Wang and Jiang).

docs/methods.md gives the formulas and our choices where the paper is silent.
"""

from collections.abc import Mapping
from typing import ClassVar, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.models.batch import Loss, Sentences
from reelcap.models.captioner.base import Memory, State
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.captioner.recurrent import RecurrentCaptioner
from reelcap.models.decoding import Vocabulary
from reelcap.models.layers.common import (
    AdditiveAttention,
    BiLSTM,
    Cell,
    Dropout,
    SplitGRU,
    SplitLSTM,
    log_mask,
    masked_mean,
    positions,
)
from reelcap.models.layers.words import WordLayer
from reelcap.models.papers.cross_attention import CrossAttention, Direction, Pooling
from reelcap.models.papers.features import FeatureConfig, FeatureDropout

FIRST_GATE_LOGIT = -1.5  # nearly shut, so that the text is learnt first


class CTAConfig(FeatureConfig):
    translates: ClassVar[bool] = True

    width: int = Field(1024, ge=2, multiple_of=2, description="Width of the encoders and the decoder")
    embedding_width: PositiveInt = Field(512, description="Width of both languages' embeddings")
    attention_width: PositiveInt = Field(1024, description="Width of the additive attentions")
    tie_embeddings: bool = Field(False, description="Share the target embedding with the output layer")
    decoder: Literal["lstm", "gru"] = Field("lstm", description="The decoder's cell")
    frames: Literal["attention", "mean", "none"] = Field("attention", description="`none` translates the text alone")
    cross_attention: bool = Field(True, description="Weight the frames by the source's words, with the triplet loss")
    direction: Direction = Field("both", description="Which side attends in the triplet score")
    pooling: Pooling = Field("lse", description="How relevances are pooled into that score")
    clip_slope: float = Field(0.0, ge=0, le=1, description="The slope of negative cosines. SCAN has 0.1")
    margin: float = Field(0.2, ge=0, description="The triplet loss's margin")
    triplet_weight: float = Field(1.0, ge=0, description="μ, the triplet loss's weight")
    triplet_softness: float = Field(0.0, ge=0, description="Above 0, a soft maximum replaces the hardest negative")
    match_embeddings: bool = Field(False, description="Match frames with embeddings, not the encoder's states")
    picture_noise: float = Field(0.0, ge=0, description="The noise that training adds to the decoder's frames")
    gate: bool = Field(False, description="Let the decoder choose at each word how much of the picture it takes")

    @property
    def uses_media(self) -> bool:
        return self.frames != "none"


class CTA(RecurrentCaptioner):
    Config = CTAConfig

    def __init__(self, config: CTAConfig, vocabulary: Vocabulary, widths: Mapping[str, int]) -> None:
        super().__init__(config, vocabulary, widths)
        self.config, self.dropout_rate, self.dropout = config, config.dropout, Dropout(config.dropout)
        width, embedding = config.width, config.embedding_width
        contexts = width * (1 + config.uses_media)
        self.source_embedding = nn.Parameter(torch.randn(vocabulary.source_size, embedding) / embedding**0.5)
        self.source_encoder = BiLSTM(embedding, width // 2)
        self.source_attention = AdditiveAttention(width, width + embedding, config.attention_width)
        self.first_cell = nn.Linear(width, 2 * width)
        self.cell = (SplitLSTM if config.decoder == "lstm" else SplitGRU)(embedding, contexts, width)
        self.output = nn.Linear(width + contexts + embedding, embedding)
        self.words = WordLayer(vocabulary, embedding, config.tie_embeddings)
        self.cross = None
        if config.uses_media:
            self.feature_dropout, self.frames = FeatureDropout(config), nn.Linear(widths["features"], width)
            if config.gate:
                self.gate = nn.Linear(2 * width, 1)
                nn.init.constant_(self.gate.bias, FIRST_GATE_LOGIT)
            if config.frames == "attention":
                self.temporal_attention = AdditiveAttention(width, width, config.attention_width)
            if config.cross_attention:
                self.cross = CrossAttention(config.direction, config.pooling, config.clip_slope)
                self.word_match = nn.Linear(embedding if config.match_embeddings else width, width)

    def encode(self, visuals: Visuals) -> Memory:
        assert visuals.source is not None
        source, mask = visuals.source, visuals.source.sentences.mask()
        embedded = F.embedding(source.sentences.tokens, self.source_embedding) * self.words.scale
        words = self.source_encoder(self.dropout(embedded), mask)
        words = self.dropout(F.layer_norm(words, words.shape[2:]))
        memory = {"words": words, "word_keys": self.source_attention.keys(words), "word_prior": log_mask(mask)}
        memory["first"] = self.first_cell(masked_mean(words, mask)).float()
        if not self.config.uses_media:
            return memory

        frames = self.frames(self.feature_dropout(visuals.streams["features"])).float()
        frames, frame_mask = F.layer_norm(frames, frames.shape[2:])[source.clips], visuals.mask[source.clips]
        prior = log_mask(frame_mask)
        if self.cross:
            memory["unit_frames"] = F.normalize(frames, dim=2) * frame_mask[:, :, None]
            matched = self.word_match(self.dropout(embedded) if self.config.match_embeddings else words)
            memory["unit_words"] = F.normalize(matched.float(), dim=2) * mask[:, :, None]
            memory["identities"] = source.identities
            prior = self.cross.frame_prior(memory["unit_frames"], memory["unit_words"])
        frames = self._with_noise(frames)
        if self.config.frames == "mean":
            return memory | {"pooled": self.dropout((prior.softmax(1)[:, :, None] * frames).sum(1))}
        frames = self.dropout(frames) + positions(frames)
        return memory | {"frames": frames, "frame_keys": self.temporal_attention.keys(frames), "frame_prior": prior}

    def first_state(self, memory: Memory, clips: Tensor) -> State:
        hidden, content = memory["first"].index_select(0, clips).chunk(2, 1)
        return {"hidden": hidden.tanh(), "content": content}

    def advance(self, memory: Memory, state: State, word: Tensor) -> tuple[Tensor, State]:
        last = Cell(state["hidden"], state["content"])
        query, rows = torch.cat([last.hidden, word], 1), state["clip"]
        contexts = [self.source_attention(query, memory["word_keys"], memory["words"], memory["word_prior"], rows)]
        if self.config.frames == "attention":
            frames = memory["frame_keys"], memory["frames"], memory["frame_prior"]
            contexts.append(self.temporal_attention(last.hidden, *frames, rows))
        elif self.config.frames == "mean":
            contexts.append(memory["pooled"].index_select(0, rows))
        if self.config.gate and self.config.uses_media:
            contexts[1] = contexts[1] * self.gate(torch.cat([last.hidden, contexts[0]], 1)).sigmoid()
        context = torch.cat(contexts, 1)
        cell = self.cell(self.cell.ahead(word), context, last)
        return torch.cat([cell.hidden, context], 1), cell._asdict()

    def looked_at(self, memory: Memory, before: State, after: State, tokens: Tensor) -> Tensor | None:
        if self.config.frames != "attention":
            return None
        return self.temporal_attention.weights(
            before["hidden"], memory["frame_keys"], memory["frame_prior"], after["clip"]
        )

    def project(self, output: Tensor, embedded: Tensor) -> Tensor:
        return self.output(torch.cat([output, embedded], 1)).tanh()

    def cross_entropy(self, memory: Memory, state: State, references: Sentences) -> dict[str, Loss]:
        losses = super().cross_entropy(memory, state, references)
        if self.cross:
            pairs = memory["unit_frames"], memory["unit_words"], memory["identities"]
            values = self.cross.triplet_loss(*pairs, self.config.margin, self.config.triplet_softness)
            losses["triplet"] = Loss(self.config.triplet_weight, values)
        return losses

    def _with_noise(self, frames: Tensor) -> Tensor:
        """Without noise, a picture names its training sentence, which the decoder then learns by heart."""
        if not (noise := self.config.picture_noise):
            return frames
        if self.training:
            frames = frames + noise * torch.randn_like(frames[:, :1])
        return frames / (1 + noise**2) ** 0.5
