"""The Policy of a hub model. Its checkpoints and model folders hold only what was trained."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location
from reelcap.models.batch import Completions, Sentences
from reelcap.models.card import ModelCard
from reelcap.models.decoding import Vocabulary
from reelcap.models.hub import shared_prefix
from reelcap.models.hub.chat import Inputs
from reelcap.models.hub.export import export
from reelcap.models.hub.plain_decoder import PlainDecoder
from reelcap.models.hub.processor import HubConfig, HubProcessor
from reelcap.models.hub.shared_decoder import SharedDecoder
from reelcap.models.hub.visual_tokens import on_device, takes_visual_tokens, with_visual_tokens
from reelcap.models.policy import WEIGHTS, Policy, TrainingData
from reelcap.models.precision import Precision, cast_frozen
from reelcap.models.tuning import merge_adapters, set_tuning
from reelcap.models.weights import read_tensors, tensor_bytes

_PLAIN_LAYERS = {"full_attention", "sliding_attention"}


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
        self.path = SharedDecoder(self.network) if _can_share(self.network) else PlainDecoder(self.network)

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

    def freeze_for(self, stage: str | None) -> None:
        """The output layer trains if the embedding does."""
        self.network.get_output_embeddings().requires_grad_(self.network.get_input_embeddings().weight.requires_grad)

    def set_precision(self, precision: Precision, device: torch.device) -> None:
        self.dtype = cast_frozen(self, precision, device)
        layers: Iterator[Any] = self.modules()
        for layer in layers:
            if hasattr(layer, "base_layer"):  # peft would copy each input to fp32, for autocast to copy it back
                layer.cast_input_dtype_enabled = False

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
            self._restore_or_explain(start.loaded, "the model to start from")

    def trained_weights(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    @torch.no_grad()
    def restore(self, weights: Mapping[str, Tensor]) -> None:
        if weights.keys() != self.trained_weights().keys():
            raise RuntimeError("other weights were trained")
        self.load_state_dict(weights, strict=False)

    def save(self, folder: Path) -> None:
        (folder / WEIGHTS).write_bytes(tensor_bytes(self.trained_weights()))

    def load(self, folder: Location) -> None:
        """In training, the weights go where they came from. For inference, adapters are merged in."""
        weights = read_tensors(folder / WEIGHTS)
        if self.trained_weights():
            self._restore_or_explain(weights, str(folder))
            return
        names = {module: name for name, module in self.named_modules()}
        for part in self.parts().values():
            if ranks := [len(weights[name]) for name in weights if name.startswith(names[part]) and ".lora_A." in name]:
                set_tuning(part, "lora", ranks[0])
        for name, weight in self.named_parameters():
            weight.requires_grad_(name in weights)
        self._restore_or_explain(weights, str(folder))
        merge_adapters(self.requires_grad_(False))
        self.loaded = weights

    def export(self, folder: Path, *, adapter: bool) -> None:
        export(self, folder, adapter=adapter)

    def reference(self, folder: Location) -> Self:
        """The same frozen weights, with a copy of the trained ones."""
        shared = [self.processor, *(weight for weight in self.parameters() if not weight.requires_grad)]
        reference = deepcopy(self, {id(one): one for one in shared})
        reference.load(folder)
        for weight in reference.trained_weights().values():
            weight.requires_grad_(False)
        return reference

    def _restore_or_explain(self, weights: Mapping[str, Tensor], origin: str) -> None:
        try:
            self.restore(weights)
        except RuntimeError:
            raise ReelcapError(
                f"the weights of {origin} are not those that train here: keep its tune and rank keys, "
                "or export it and build the shards with the exported folder"
            ) from None

    def _stops(self, tokens: Tensor) -> Tensor:
        return torch.isin(tokens, tokens.new_tensor(self.other_stops))

    def _autocast(self) -> AbstractContextManager[object]:
        """The arithmetic follows the frozen weights, whatever the caller asked for."""
        is_half = self.dtype is not torch.float32
        return torch.autocast(self.device.type, self.dtype if is_half else None, enabled=is_half)


@torch.no_grad()
def _can_share(network: Any) -> bool:
    """Install the shared attention if it gives the model's own log-probabilities, which is tried on a few tokens."""
    language, usual = network.get_decoder(), network.get_decoder().config._attn_implementation
    layers = set(getattr(language.config, "layer_types", None) or ())
    if usual != "sdpa" or not takes_visual_tokens(network) or not layers <= _PLAIN_LAYERS:
        return False
    clips = [{"input_ids": torch.tensor([[20, 21, 22]])}]
    completions = Completions(Sentences.pad([[23, 24, 25], [26, 27]]), torch.tensor([0, 0]))
    expected = PlainDecoder(network).log_probs(clips, completions)
    shared_prefix.install(language)
    try:
        shared = SharedDecoder(network)
        is_exact = torch.allclose(shared.log_probs(shared.prefill(clips), completions), expected, atol=1e-3)
    except Exception:  # an attention that takes other arguments can fail in any way
        is_exact = False
    if not is_exact:
        language.set_attn_implementation(usual)
    return is_exact
