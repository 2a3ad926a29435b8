"""The policy around a Captioner: the frame encoder when the shards hold frames, feature scaling, and the captioner."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self, cast

import torch
from torch import Tensor, nn

from reelcap.base.text.tokenizer import Tokenizer
from reelcap.models.batch import Batch, Completions, Loss
from reelcap.models.captioner.base import Captioner, Memory, TrainingClips
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.captioner.processor import CaptionerProcessor
from reelcap.models.captioner.word_vectors import load_word_vectors
from reelcap.models.card import ModelCard
from reelcap.models.encoders import FrameEncoder
from reelcap.models.policy import Policy, TrainingData
from reelcap.models.registry import model_class
from reelcap.models.tuning import load_merged_weights, merged_weights
from reelcap.models.weights import read_tensors

_CLIPS_FOR_STATISTICS = {"features": 1024, "frames": 32}


class Standardiser(nn.Module):
    """Shifts and scales each feature by statistics of the training set. It is the identity until `fit`."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, features: Tensor) -> None:
        variance, self.mean = torch.var_mean(features, 0, correction=0)
        # The floor keeps a feature that is nearly constant in training from becoming huge elsewhere.
        self.spread = (variance + 0.1 * variance.mean() + 1e-12).sqrt() if variance.any() else self.spread

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread


class CaptionerPolicy(Policy):
    processor: CaptionerProcessor

    def __init__(self, card: ModelCard, processor: CaptionerProcessor) -> None:
        super().__init__(card, processor)
        config, visual, stored = card.model, card.visual, card.visual.streams
        self.visual, self.uses_media = visual, config.uses_media
        self.joined = ["regions" if config.regions and "regions" in stored else "appearance"]
        self.joined += ["motion"] * ("motion" in stored)
        widths = {"features": sum(stored[name] for name in self.joined)}
        widths |= {"classes": stored["classes"]} if "classes" in stored else {}
        self.encoder = FrameEncoder(visual.encoder) if visual.store == "frames" and self.uses_media else None
        self.standardise = Standardiser(widths["features"])
        self.captioner = cast(type[Captioner], model_class(config.name))(config, processor.vocabulary, widths)

    @property
    def device(self) -> torch.device:
        return self.standardise.mean.device

    @property
    def decoder(self) -> Captioner:
        return self.captioner

    def encode(self, inputs: Visuals) -> Memory:
        return self.captioner.encode(self.prepare(inputs))

    def log_probs(self, encoded: Memory, completions: Completions) -> Tensor:
        sentences, examples, state = completions
        return self.captioner.score(encoded, state or self.captioner.start(encoded, examples), sentences)

    def losses(self, batch: Batch, stage: str) -> dict[str, Loss]:
        if stage in self.captioner.Config.own_stages:
            return self.captioner.own_stage_losses(stage, self.prepare(batch.inputs), batch.labels)
        memory, (sentences, examples, _) = self.encode(batch.inputs), batch.references
        return self.captioner.cross_entropy(memory, self.captioner.start(memory, examples), sentences)

    def auxiliary_losses(self, encoded: Memory, batch: Batch) -> dict[str, Loss]:
        return self.captioner.auxiliary_losses(encoded, batch.references.examples, batch.references.sentences)

    def grounding(
        self, inputs: Visuals, encoded: Memory, completions: Completions, log_probs: Tensor | None
    ) -> Tensor | None:
        return self.captioner.grounding(encoded, completions.examples, completions.sentences)

    def frame_attention(self, batch: Batch) -> list[Tensor] | None:
        memory, mask, (sentences, examples, _) = self.encode(batch.inputs), batch.inputs.mask, batch.references
        weights = self.captioner.attention_by_token(memory, self.captioner.start(memory, examples), sentences)
        if weights is None:
            return None
        by_frame = weights.float().unflatten(2, (mask.shape[1], -1)).sum(3)  # a frame's regions together
        return [rows[:, :frames] for rows, frames in zip(by_frame, mask.sum(1)[examples].tolist(), strict=True)]

    def parts(self) -> dict[str, nn.Module]:
        return ({"encoder": self.encoder.backbone} if self.encoder else {}) | self.captioner.parts()

    def freeze_for(self, stage: str | None) -> None:
        modules = self.captioner.own_stage_modules()
        if stage in modules:
            self.requires_grad_(False)
        for name, module in modules.items():
            module.requires_grad_(name == stage)

    @torch.no_grad()
    def initialise(self, data: TrainingData, start: Self | None) -> None:
        if data.encoder_weights and self.encoder is not None:
            load_merged_weights(self.encoder, read_tensors(data.encoder_weights))
        if start:
            self._continue_from(start)
            return

        def stored() -> Iterable[Visuals]:
            return (batch.inputs for batch in data.batches(_CLIPS_FOR_STATISTICS[self.visual.store]))

        self.eval().fit_standardiser(stored())
        tokenizer = self.processor.tokenizer
        clips = TrainingClips(
            visuals=lambda: map(self.prepare, stored()),
            spread=self.standardise.spread,
            appearance_width=self.visual.streams["appearance"],
            tokenizer=tokenizer,
            console=data.console,
        )
        self.captioner.initialise_from(clips)
        if data.config.glove:
            load_word_vectors(self.captioner, tokenizer, Path(data.config.glove))

    def prepare(self, stored: Visuals) -> Visuals:
        """Turn what shards hold into what a captioner reads."""
        if not self.uses_media:
            return stored
        items = self._items(stored)
        return replace(items, streams=items.streams | {"features": self.standardise(items.streams["features"])})

    @torch.no_grad()
    def fit_standardiser(self, batches: Iterable[Visuals]) -> None:
        if self.uses_media:
            self.standardise.fit(torch.cat([of.streams["features"][of.mask] for of in map(self._items, batches)]))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.encoder is not None and not any(weight.requires_grad for weight in self.encoder.parameters()):
            self.encoder.eval()
        return self

    def _continue_from(self, start: Self) -> None:
        """Copy its weights. The vocabularies may have grown, and a token that it lacks starts as an average one."""
        before, now = start.processor, self.processor
        vocabularies = [(before.tokenizer, now.tokenizer)]
        if before.source_tokenizer and now.source_tokenizer:
            vocabularies.append((before.source_tokenizer, now.source_tokenizer))
        weights = merged_weights(self)
        for name, old in start.state_dict().items():
            new = weights[name]
            if old.shape == new.shape:
                new.copy_(old)
                continue
            fitting = (pair for pair in vocabularies if tuple(map(len, pair)) == (len(old), len(new)))
            old_rows, new_rows = _shared_tokens(*next(fitting))
            new.copy_(old.mean(0) + 0.1 * new)
            new[new_rows] = old[old_rows]
        load_merged_weights(self, weights)

    def _items(self, stored: Visuals) -> Visuals:
        """Appearance joined with motion. In a grid each region is an item, and shares its frame's other streams."""
        streams, mask = self._streams(stored), stored.mask
        if "regions" in self.joined:
            regions = streams.pop("regions")
            streams = {name: stream.repeat_interleave(regions.shape[2], 1) for name, stream in streams.items()}
            streams["regions"], mask = regions.flatten(1, 2), mask.repeat_interleave(regions.shape[2], 1)
        features = torch.cat([streams[name] for name in self.joined], 2)
        classes = {"classes": streams["classes"]} if "classes" in streams else {}
        return replace(stored, streams={"features": features, **classes}, mask=mask)

    def _streams(self, visuals: Visuals) -> dict[str, Tensor]:
        if self.encoder is None:
            return {name: features.float() for name, features in visuals.streams.items()}
        (frames,) = visuals.streams.values()
        return {
            name: rows.new_zeros(*visuals.mask.shape, *rows.shape[1:]).index_put((visuals.mask,), rows).float()
            for name, rows in self.encoder(frames[visuals.mask]).items()
        }


def _shared_tokens(old: Tokenizer, new: Tokenizer) -> tuple[list[int], list[int]]:
    numbers = {piece: token for token, piece in enumerate(new.pieces())}
    shared = {token: numbers[piece] for token, piece in enumerate(old.pieces()) if piece in numbers}
    return list(shared), list(shared.values())
