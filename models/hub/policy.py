"""The Policy of a hub model. Its checkpoints and model folders hold only what was trained."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location
from reelcap.models.batch import Completions
from reelcap.models.card import ModelCard
from reelcap.models.decoding import Vocabulary
from reelcap.models.hub.chat import Inputs
from reelcap.models.hub.export import export
from reelcap.models.hub.path_choice import choose_path
from reelcap.models.hub.plain_decoder import PlainDecoder
from reelcap.models.hub.processor import HubConfig, HubProcessor
from reelcap.models.hub.shared_decoder import SharedDecoder
from reelcap.models.hub.visual_tokens import on_device, takes_visual_tokens, with_visual_tokens, without_media
from reelcap.models.policy import WEIGHTS, Policy, TrainingData
from reelcap.models.precision import Precision, cast_frozen
from reelcap.models.shares import cast, piece_of, whole
from reelcap.models.tensor_files import TensorFiles, write_tensors
from reelcap.models.tuning import fuse_adapters, is_adapter, merge_adapters, repeated_blocks, set_tuning

_MOST_INFORMATION = 4.0  # twice a usual caption's. Without a limit, a string of rare words would beat any caption


class HubPolicy(Policy):
    """It is its own decoder. Dropout stays off, since sampling and scoring would draw different masks."""

    Config, Processor = HubConfig, HubProcessor
    processor: HubProcessor

    def __init__(self, card: ModelCard, processor: HubProcessor) -> None:
        super().__init__(card, processor)
        self.network: Any = processor.source.network()
        self.tunes_frames, self.dtype, self.loaded = card.visual.store == "frames", torch.float32, dict[str, Tensor]()
        end, size = processor.chat.end, self.network.config.get_text_config().vocab_size
        self.vocabulary = Vocabulary(size, start=end, end=end, banned=())
        stops = self.network.generation_config.eos_token_id
        self.other_stops = sorted(set([stops] if isinstance(stops, int) else stops or ()) - {end})

    @cached_property
    def path(self) -> SharedDecoder | PlainDecoder:
        """It is chosen at the first use, when the weights are on their device."""
        return choose_path(self.network)

    @classmethod
    def weight_shapes(cls, card: ModelCard, processor: Any) -> dict[str, torch.Size]:
        return {}

    @property
    def decoder(self) -> Self:
        return self

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def parts(self) -> dict[str, nn.Module]:
        encoder = {"encoder": self.network.get_encoder(modality="image")} if self.tunes_frames else {}
        return {"language": self.network.get_decoder(), **encoder}

    def blocks(self) -> list[nn.Module]:
        """The vision tower's too, though it may be no part, so that ZeRO does not keep it gathered."""
        return list(repeated_blocks(self.network))

    def freeze_for(self, stage: str | None) -> None:
        """The output layer trains if the embedding does."""
        self.network.get_output_embeddings().requires_grad_(self.network.get_input_embeddings().weight.requires_grad)

    def set_precision(self, precision: Precision, device: torch.device) -> None:
        self.dtype = cast_frozen(self, precision, device)
        for weight in self.stored_weights().values():
            cast(weight, torch.float32)
        fuse_adapters(self)

    def encode(self, inputs: Sequence[Inputs]) -> Any:
        clips = [on_device(clip, self.device, self.dtype) for clip in inputs]
        with self._autocast():
            if takes_visual_tokens(self.network):
                clips = [with_visual_tokens(self.network, clip) for clip in clips]
            return self.path.prefill(clips)

    def log_probs(self, encoded: Any, completions: Completions) -> Tensor:
        with self._autocast():
            log_probs = self.path.log_probs(encoded, completions)
        return log_probs * ~F.pad(self._stops(completions.sentences.tokens[:, :-1]), (1, 0))

    def grounding(
        self, inputs: Sequence[Inputs], encoded: Any, completions: Completions, log_probs: Tensor | None
    ) -> Tensor:
        """Pointwise mutual information: how much likelier a sentence is with the picture than after the prompt alone.

        The root of the length keeps it from favouring long or short sentences.
        """
        seeing = self.log_probs(encoded, completions).sum(1) if log_probs is None else log_probs
        blind = self.encode([without_media(self.network, clip, self.device) for clip in inputs])
        information = (seeing - self.log_probs(blind, completions).sum(1)) / completions.sentences.lengths.sqrt()
        return (information / _MOST_INFORMATION).tanh()

    def start(self, encoded: Any, examples: Tensor) -> Any:
        return self.path.start(encoded, examples)

    def step(self, encoded: Any, state: Any, tokens: Tensor) -> tuple[Tensor, Any]:
        """A model may have several tokens that stop it. Any other is followed by the usual one, for certain."""
        with self._autocast():
            log_probs, state = self.path.step(encoded, state, tokens)
        if self.other_stops:
            stopped = self._stops(tokens)
            log_probs.masked_fill_(stopped[:, None], -torch.inf)[:, self.vocabulary.end].masked_fill_(stopped, 0)
        return log_probs, state

    def reorder(self, state: Any, rows: Tensor) -> Any:
        return self.path.reorder(state, rows)

    def initialise(self, data: TrainingData, start: Self | None) -> None:
        if start and start.loaded:
            self._adopt(start.loaded, "the model to start from")

    def stored_weights(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def first_weights(self) -> dict[str, Tensor]:
        return {name: own for name, own in self.stored_weights().items() if is_adapter(name) or name in self.loaded}

    def save(self, folder: Path) -> None:
        weights = self.stored_weights()
        write_tensors(folder / WEIGHTS, weights, lambda name: whole(weights[name]))

    def load(self, folder: Location) -> None:
        """In training, the weights go where they came from. For inference, adapters are merged in."""
        files = TensorFiles([folder / WEIGHTS])
        if trained := self.stored_weights():
            self._check_fit(files.shapes, str(folder))
            files.load_into({name: piece_of(weight) for name, weight in trained.items()})
            return
        weights, names = files.read(), {module: name for name, module in self.float().named_modules()}
        for part in self.parts().values():
            if ranks := [len(weights[name]) for name in weights if name.startswith(names[part]) and ".lora_A." in name]:
                set_tuning(part, "lora", ranks[0])
        for name, weight in self.named_parameters():
            weight.requires_grad_(name in weights)
        self._adopt(weights, str(folder))
        merge_adapters(self.requires_grad_(False))

    def export(self, folder: Path, *, adapter: bool) -> None:
        export(self, folder, adapter=adapter)

    def reference(self) -> Self:
        """The same frozen weights, and room for trained ones of its own."""
        own = {id(w): nn.Parameter(torch.empty_like(w)) if w.requires_grad else w for w in self.parameters()}
        return deepcopy(self, own | {id(self.processor): self.processor})

    def _adopt(self, weights: dict[str, Tensor], origin: str) -> None:
        self._check_fit({name: weight.shape for name, weight in weights.items()}, origin)
        self.loaded = weights
        for name, weight in self.stored_weights().items():
            weight.data = weights[name]

    def _check_fit(self, shapes: Mapping[str, tuple[int, ...]], origin: str) -> None:
        if shapes != {name: weight.shape for name, weight in self.stored_weights().items()}:
            raise ReelcapError(
                f"the weights of {origin} are not those that train here: keep its tune and rank keys, "
                "or export it and build the shards with the exported folder"
            )

    def _stops(self, tokens: Tensor) -> Tensor:
        return torch.stack([tokens == stop for stop in self.other_stops] or [tokens < 0]).any(0)

    def _autocast(self) -> AbstractContextManager[object]:
        """The arithmetic follows the frozen weights, whatever the caller asked for."""
        is_half = self.dtype is not torch.float32
        return torch.autocast(self.device.type, self.dtype if is_half else None, enabled=is_half)
