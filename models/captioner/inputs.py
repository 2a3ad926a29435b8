"""What a Captioner reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from reelcap.models.batch import Sentences
from reelcap.models.transfer import to_device


@dataclass(frozen=True)
class SourceSentences:
    """The sentences to translate."""

    sentences: Sentences
    clips: Tensor  # [rows], the clip of the batch that each goes with
    identities: Tensor  # [rows], equal for sentences of one clip on any worker; negative for a row that only fills in


@dataclass(frozen=True)
class Visuals:
    """A model's input. It is given the stream `features`, and `classes` if the encoder has a classifier."""

    streams: dict[str, Tensor]  # [clips, frames, ...] by name
    mask: Tensor  # [clips, frames], true for real frames, which come first
    source: SourceSentences | None = None
    keys: Tensor | None = None  # [clips], if the processor gives them: in training, a number for each clip

    @classmethod
    def pad(
        cls, clips: Sequence[Mapping[str, np.ndarray]], device: torch.device, source: SourceSentences | None = None
    ) -> Self:
        streams = {
            name: to_device(pad_sequence([torch.from_numpy(clip[name]) for clip in clips], batch_first=True), device)
            for name in clips[0]
        }
        lengths = torch.tensor([max(map(len, clip.values()), default=1) for clip in clips])
        return cls(streams, to_device(torch.arange(int(lengths.max())) < lengths[:, None], device), source)
