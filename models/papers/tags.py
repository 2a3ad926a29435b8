"""XLSNet's semantic tags: the commonest content words of the captions, and a detector of them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.base.text.content_words import commonest_content_words, content_words
from reelcap.base.text.tokenizer import UNKNOWN
from reelcap.models.batch import Batch
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.captioner.processor import CaptionerProcessor, TextSpec
from reelcap.models.card import ModelCard
from reelcap.models.config import DataConfig
from reelcap.models.decoding import Vocabulary
from reelcap.models.layers.common import Dropout, masked_mean
from reelcap.models.processor import ClipInput, Corpus
from reelcap.models.transfer import to_device

STAGE = "detector"
RARE_TAG_LOGIT = -3.0  # where the detector starts: most tags are absent from most clips
# Adam moves every weight at one pace. These let a short stage settle the biases, at any width of features.
BIAS_GAIN, WEIGHT_GAIN = 30.0, 8.0


@dataclass(frozen=True)
class TagVocabulary(Vocabulary):
    tag_tokens: tuple[int, ...] = ()  # each tag's, or the unknown one if it is not a token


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

    @property
    def vocabulary(self) -> TagVocabulary:
        spellings = map(self.tokenizer.tokens, self.spec.tags)
        tokens = [own[0] if len(own) == 1 else UNKNOWN for own in spellings]
        return TagVocabulary(**asdict(super().vocabulary), tag_tokens=tuple(tokens))

    def __call__(
        self, clips: Sequence[ClipInput], device: torch.device, stage: str | None = None, mask_prompts: float = 0.0
    ) -> Batch:
        batch = super().__call__(clips, device, stage, mask_prompts)
        if any(clip.captions for clip in clips):
            keys = to_device(torch.tensor([clip.key for clip in clips]), device)
            batch = replace(batch, inputs=replace(batch.inputs, keys=keys))
        if stage != STAGE:
            return batch
        return replace(batch, labels={"tags": to_device(self.labels([clip.captions for clip in clips]), device)})

    def labels(self, captions: Sequence[Sequence[str]]) -> Tensor:
        """[clips, tags], 1 where any of a clip's captions holds the tag."""
        labels, numbers = torch.zeros(len(captions), self._count), {tag: at for at, tag in enumerate(self.spec.tags)}
        for row, own in zip(labels, captions, strict=True):
            words = content_words([" ".join(own)], self.card.scored_as)
            row[[numbers[word] for word in words if word in numbers]] = 1
        return labels

    @property
    def _count(self) -> int:
        """The detector's outputs. A small corpus has fewer tags."""
        config: Any = self.card.model
        return config.tag_count


class Detector(nn.Module):
    """The paper's: an MLP from the mean frame to a logit for each tag."""

    def __init__(self, input_width: int, width: int, tags: int, dropout: float) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before in (input_width, width):
            layers += [Dropout(dropout), nn.Linear(before, width), nn.ReLU()]
        self.hidden, self.output = nn.Sequential(*layers), nn.Linear(width, tags)
        nn.init.constant_(self.output.bias, RARE_TAG_LOGIT)

    def forward(self, visuals: Visuals) -> Tensor:
        return self.output(self.hidden(masked_mean(visuals.streams["features"], visuals.mask))).float()

    def usual_logits(self) -> Tensor:
        return self.output.bias

    def loss(self, visuals: Visuals, labels: Tensor) -> Tensor:
        """Binary cross-entropy, summed over a clip's tags."""
        return F.binary_cross_entropy_with_logits(self(visuals), labels, reduction="none").sum(1)


class CrossFittedDetector(nn.Module):
    """Linear detectors, each of which trains without one fold of the clips.

    A training clip gets its tags from the one that has not seen it, so they are no better than a new clip's, which gets
    the mean of all.
    """

    def __init__(self, input_width: int, folds: int, tags: int, dropout: float) -> None:
        super().__init__()
        self.folds, self.dropout = folds, Dropout(dropout)
        self.weight = nn.Parameter(torch.zeros(folds * tags, input_width))
        self.bias = nn.Parameter(torch.full((tags,), RARE_TAG_LOGIT / BIAS_GAIN))

    def forward(self, visuals: Visuals) -> Tensor:
        logits = self._logits(masked_mean(visuals.streams["features"], visuals.mask))
        return logits.mean(1) if visuals.keys is None else (logits * self._has_not_seen(visuals.keys)).sum(1)

    def usual_logits(self) -> Tensor:
        """Those of the mean training clip."""
        return BIAS_GAIN * self.bias

    def loss(self, visuals: Visuals, labels: Tensor) -> Tensor:
        logits = self._logits(self.dropout(masked_mean(visuals.streams["features"], visuals.mask)))
        losses = F.binary_cross_entropy_with_logits(logits, labels[:, None].expand_as(logits), reduction="none")
        return (losses if visuals.keys is None else losses * ~self._has_not_seen(visuals.keys)).sum(2).mean(1)

    def _logits(self, features: Tensor) -> Tensor:
        """[clips, folds, tags]."""
        products = F.linear(features, self.weight).float().unflatten(1, (self.folds, -1))
        return products * (WEIGHT_GAIN / features.shape[1] ** 0.5) + self.usual_logits()

    def _has_not_seen(self, keys: Tensor) -> Tensor:
        """[clips, folds, 1]."""
        return (keys[:, None] % self.folds == torch.arange(self.folds, device=keys.device))[:, :, None]


class TagLift(nn.Module):
    """Adds to each tag's word the detector's evidence for it, by as much as the decoder asks for at that word."""

    tokens: Tensor

    def __init__(self, vocabulary: Vocabulary, tags: int, width: int) -> None:
        super().__init__()
        known = vocabulary.tag_tokens if isinstance(vocabulary, TagVocabulary) else ()
        self.register_buffer("tokens", torch.tensor([*known, *[UNKNOWN] * (tags - len(known))]), persistent=False)
        self.size, self.trust = vocabulary.size, nn.Linear(width, 1)
        nn.init.zeros_(self.trust.weight)
        nn.init.constant_(self.trust.bias, 0.5)

    def by_token(self, evidence: Tensor) -> Tensor:
        """[clips, tags] to [clips, vocabulary]."""
        return evidence.new_zeros(len(evidence), self.size).index_add(
            1, self.tokens, evidence * (self.tokens != UNKNOWN)
        )

    def forward(self, hidden: Tensor, evidence: Tensor) -> Tensor:
        return self.trust(hidden) * evidence
