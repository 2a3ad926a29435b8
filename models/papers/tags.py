"""XLSNet's semantic tags: the commonest content words of the captions, and a detector of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from reelcap.base.text.content_words import commonest_content_words, content_words
from reelcap.models.batch import Batch
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.captioner.processor import CaptionerProcessor, TextSpec
from reelcap.models.card import ModelCard
from reelcap.models.config import DataConfig
from reelcap.models.layers.common import Dropout, masked_mean
from reelcap.models.processor import ClipInput, Corpus

STAGE = "detector"
RARE_TAG_LOGIT = -3.0  # where the detector starts: most tags are absent from most clips


class TagSpec(TextSpec):
    tags: tuple[str, ...] = ()


class TagProcessor(CaptionerProcessor):
    """In the detector's stage, it labels each clip with the tags that any of its captions holds."""

    Spec = TagSpec
    spec: TagSpec

    @classmethod
    def with_new_tokenizers(cls, card: ModelCard, config: DataConfig, corpus: Corpus, start: Self | None) -> Self:
        processor = super().with_new_tokenizers(card, config, corpus, start)
        if start:
            processor.spec.tags = start.spec.tags
        elif processor._count:
            processor.spec.tags = tuple(commonest_content_words(corpus.targets, card.scored_as, processor._count))
        return processor

    def __call__(
        self, clips: Sequence[ClipInput], device: torch.device, stage: str | None = None, mask_prompts: float = 0.0
    ) -> Batch:
        batch = super().__call__(clips, device, stage, mask_prompts)
        if stage != STAGE:
            return batch
        labels, numbers = torch.zeros(len(clips), self._count), {tag: at for at, tag in enumerate(self.spec.tags)}
        for row, clip in zip(labels, clips, strict=True):
            words = content_words([" ".join(clip.captions)], self.card.scored_as)
            row[[numbers[word] for word in words if word in numbers]] = 1
        return replace(batch, labels={"tags": labels.to(device)})

    @property
    def _count(self) -> int:
        """The detector's outputs. A small corpus has fewer tags."""
        config: Any = self.card.model
        return config.tag_count


class Detector(nn.Module):
    """From the mean frame to a logit for each tag."""

    def __init__(self, input_width: int, width: int, tags: int, dropout: float) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before in (input_width, width):
            layers += [Dropout(dropout), nn.Linear(before, width), nn.ReLU()]
        self.hidden, self.output = nn.Sequential(*layers), nn.Linear(width, tags)
        nn.init.constant_(self.output.bias, RARE_TAG_LOGIT)

    def forward(self, visuals: Visuals) -> Tensor:
        return self.output(self.hidden(masked_mean(visuals.streams["features"], visuals.mask))).float()
