"""The Policy interface: all that training and inference know of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import torch
from rich.console import Console
from torch import Tensor, nn

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location
from reelcap.models import processor as processing
from reelcap.models.batch import Batch, Completions, Loss
from reelcap.models.config import DataConfig, ModelConfig
from reelcap.models.decoding import Decoder, beam, sampling
from reelcap.models.precision import Precision
from reelcap.models.tensor_files import TensorFiles, write_tensors
from reelcap.models.tuning import load_merged_weights, merged_weight, plain_weights, repeated_blocks
from reelcap.models.weights import fitting

if TYPE_CHECKING:
    from reelcap.models.card import ModelCard

WEIGHTS = "model.safetensors"
Encoded = Any  # what a policy computes once for each example, however many sentences follow


class TrainingData(NamedTuple):
    """What a new model may take its first weights from."""

    config: DataConfig
    batches: Callable[[int], Iterator[Batch]]  # of so many random training clips, without references
    encoder_weights: Location | None  # of the shards' pretrained encoder
    console: Console


class Policy(nn.Module, ABC):
    """A model with its processor. A subclass gives `encode`, `decoder` and `log_probs`; the rest has defaults."""

    Config: ClassVar[type[ModelConfig]] = ModelConfig
    Processor: ClassVar[type[processing.Processor]]

    def __init__(self, card: "ModelCard", processor: processing.Processor) -> None:
        """Build the layers, with weights that `initialise` or `load` will replace."""
        super().__init__()
        self.processor = processor

    @classmethod
    def weight_shapes(cls, card: "ModelCard", processor: processing.Processor) -> dict[str, torch.Size]:
        """The shapes that the `model` keys decide, which fine-tuning must keep."""
        with torch.device("meta"):
            policy = cls(
                card.model_copy(update={"visual": card.visual.model_copy(update={"store": "features"})}), processor
            )
        return {name: weight.shape for name, weight in policy.state_dict().items()}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def encode(self, inputs: Any) -> Encoded:
        """Encode a batch's `inputs`. Generation and the loss share the result."""

    @property
    @abstractmethod
    def decoder(self) -> Decoder:
        """What `generate` and `beam_search` step through."""

    @abstractmethod
    def log_probs(self, encoded: Encoded, completions: Completions) -> Tensor:
        """Score each token [rows, time] under the distribution that `generate` draws from. Padding gets zero."""

    def generate(self, encoded: Encoded, examples: Tensor, max_tokens: int, sampler: sampling.Sampler) -> Completions:
        """Write one sentence for each entry of `examples`. No gradient flows through the choice of tokens."""
        state = self.decoder.start(encoded, examples)
        sentences = sampling.unroll(self.decoder, encoded, state, examples, max_tokens, sampler)
        return Completions(sentences, examples, state)

    def beam_search(
        self, encoded: Encoded, examples: Tensor, config: beam.DecodeConfig, max_tokens: int, best: int = 1
    ) -> list[list[beam.Hypothesis]]:
        return beam.beam_search(self.decoder, encoded, examples, config, max_tokens, best)

    def losses(self, batch: Batch, stage: str) -> dict[str, Loss]:
        """The named losses of cross-entropy training, or of a stage of the model's own."""
        return {"words": Loss(1.0, -self.log_probs(self.encode(batch.inputs), batch.references))}

    def auxiliary_losses(self, encoded: Encoded, batch: Batch) -> dict[str, Loss]:
        """The losses that are added to the policy gradient in self-critical training."""
        return {}

    def grounding(
        self, inputs: Any, encoded: Encoded, completions: Completions, log_probs: Tensor | None
    ) -> Tensor | None:
        """How far its picture accounts for each sentence's words [rows], if the model can tell.

        `log_probs` [rows] are the sentences' own given the picture, if the caller has them.
        """
        return None

    def frame_attention(self, batch: Batch) -> list[Tensor] | None:
        """For reports: each reference's attention [tokens, frames], if the model has any."""
        return None

    def parts(self) -> dict[str, nn.Module]:
        """The modules that a recipe may freeze, adapt or slow down, by the name of their group of keys."""
        return {}

    def blocks(self) -> list[nn.Module]:
        """The repeated layers, each of which can be recomputed or gathered on its own."""
        return [block for part in self.parts().values() for block in repeated_blocks(part)]

    def freeze_for(self, stage: str | None) -> None:
        """Freeze the weights that do not train in a stage, whatever the recipe says of the parts."""

    def set_precision(self, precision: Precision, device: torch.device) -> None:
        """Hear which arithmetic will be asked of it, once it is known which weights train."""

    def reference(self) -> Self:
        """Build a second policy for the KL penalty, for `load` to fill. It may share frozen weights with this one."""
        return type(self)(self.processor.card, self.processor)

    def stored_weights(self) -> dict[str, Tensor]:
        """The tensors that a run stores, themselves. A policy that loads some by a published name leaves those out."""
        return self.state_dict(keep_vars=True)

    def first_weights(self) -> dict[str, Tensor]:
        """Those of them that a new policy lacks until `initialise` is called."""
        return self.stored_weights()

    def initialise(self, data: TrainingData, start: Self | None) -> None:
        """Set a run's first weights: those of `start` when fine-tuning, or else from the data or a download."""
        if start:
            load_merged_weights(self, start.state_dict())

    def export(self, folder: Path, *, adapter: bool) -> None:
        """Write the model in the form of the library that it came from. Raises ReelcapError if it has none."""
        raise ReelcapError(
            f"a {self.processor.card.model.name} model has no form in transformers: share its folder as it is"
        )

    def save(self, folder: Path) -> None:
        """Write the weights into a model folder, one at a time, with any adapters merged in."""
        weights = plain_weights(self)
        write_tensors(folder / WEIGHTS, weights, lambda name: merged_weight(self, name, weights[name]))

    def load(self, folder: Location) -> None:
        """Read what `save` wrote. Raises ReelcapError if it is damaged or another model's."""
        with fitting(folder / WEIGHTS):
            load_merged_weights(self, TensorFiles([folder / WEIGHTS]))
