"""Pretrained language models from transformers, which is imported late. A model's own code is never run."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.base.errors import ReelcapError, explained
from reelcap.base.settings import Settings
from reelcap.base.terminal import quiet_transformers
from reelcap.models.encoders.transformers_models import architecture_keys
from reelcap.models.initialisation import EmptyWeights
from reelcap.models.precision import keep_in_fp32

_OTHER_MODEL = "choose one such as openai-community/gpt2 or google/flan-t5-small"


class LanguageSpec(Settings):
    """A pretrained language model: enough to rebuild it with no download. Ids are those of its own tokenizer."""

    config: dict[str, Any]
    tied: bool  # whether the output layer is the embedding
    size: int
    special: tuple[int, ...]  # what stands for padding, an unknown token, the start and the end
    reserved: tuple[int, ...]  # the tokens that are not text
    tokens: tuple[int, ...] | None = None  # those that it may write; None for all

    def source_ids(self) -> list[int]:
        """The id of each of reelcap's tokens, in a sentence to translate."""
        return [*self.special, *sorted(set(range(self.size)) - set(self.reserved))]

    def target_ids(self) -> list[int]:
        return self.source_ids() if self.tokens is None else [*self.special, *self.tokens]


class PretrainedLanguageModel(NamedTuple):
    spec: LanguageSpec
    tokenizer: bytes  # a tokenizer.json
    weights: dict[str, Tensor]


class RestrictedHead(nn.Module):
    """An output layer that gives logits for the tokens `ids` alone."""

    ids: Tensor

    def __init__(self, whole: nn.Linear, ids: list[int]) -> None:
        super().__init__()
        self.weight, self.bias = whole.weight, whole.bias
        self.register_buffer("ids", torch.tensor(ids), persistent=False)

    def forward(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.weight[self.ids], None if self.bias is None else self.bias[self.ids])


def build_language_model(spec: LanguageSpec) -> Any:
    """With empty weights, under their published names. Its logits are those of `spec.target_ids()`."""
    kind, settings = _architecture(spec.config)
    with quiet_transformers(), EmptyWeights():
        model = kind.from_config(settings, dtype=torch.float32, trust_remote_code=False)
    output = model.get_output_embeddings()
    if not spec.tied:  # transformers may find that out only from the weights
        output.weight = nn.Parameter(torch.empty_like(output.weight))
    model.set_output_embeddings(RestrictedHead(output, spec.target_ids()))
    keep_in_fp32(model)
    return model.eval()


def load_language_model(name: str) -> PretrainedLanguageModel:
    """`name` is on the hub, or a folder. The spec allows every token. The weights stay mapped from their files."""
    import transformers

    remedy = "set model.language to a hub model that can be reached, or to a folder with its tokenizer and weights"
    with quiet_transformers(), explained(f"cannot get language model {name}", remedy):
        config = architecture_keys(transformers.PreTrainedConfig.get_config_dict(name)[0])
        if config.get("model_type") not in transformers.CONFIG_MAPPING:
            raise ValueError("it has no config.json that names a model_type of transformers")
        kind, settings = _architecture(config)
        model, report = kind.from_pretrained(
            name, config=settings, dtype="auto", trust_remote_code=False, use_kernels=False, output_loading_info=True
        )
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        serialised = tokenizer.backend_tokenizer.to_str().encode()
    if report["missing_keys"]:
        raise ReelcapError(f"the weights of {name} lack {min(report['missing_keys'])}: {_OTHER_MODEL}")
    if (end := tokenizer.eos_token_id) is None or len(tokenizer) < 8:
        raise ReelcapError(f"{name} has no tokenizer that can end a sentence: {_OTHER_MODEL}")
    start = getattr(settings, "decoder_start_token_id", None) if settings.is_encoder_decoder else tokenizer.bos_token_id
    special = (tokenizer.pad_token_id, tokenizer.unk_token_id, start, end)
    spec = LanguageSpec(
        config=config,
        tied=model.get_output_embeddings().weight is model.get_input_embeddings().weight,
        size=min(len(tokenizer), len(model.get_input_embeddings().weight)),
        special=tuple(end if token is None else token for token in special),
        reserved=tuple(sorted({*tokenizer.all_special_ids, *_special_added(tokenizer)})),
    )
    _check_usable(model, name)
    return PretrainedLanguageModel(spec, serialised, model.state_dict())


# Planning a run reads its tokenizer, and starting the run its weights.
cached_language_model = lru_cache(maxsize=1)(load_language_model)


def _special_added(tokenizer: Any) -> list[int]:
    return [number for number, token in tokenizer.added_tokens_decoder.items() if token.special]


def _architecture(config: dict[str, Any]) -> tuple[Any, Any]:
    import transformers

    settings = transformers.AutoConfig.for_model(**architecture_keys(config))
    kind = transformers.AutoModelForSeq2SeqLM if settings.is_encoder_decoder else transformers.AutoModelForCausalLM
    return kind, settings


@torch.no_grad()
def _check_usable(model: Any, name: str) -> None:
    """It must write from left to right, keep keys and values, and add nothing to its output layer's logits."""
    from transformers.cache_utils import Cache, DynamicLayer

    tokens = torch.tensor([[4, 5], [4, 6]])
    inputs = {"input_ids": tokens[:1].expand(2, -1), "decoder_input_ids": tokens}
    with quiet_transformers(), explained(f"language model {name} cannot be run", _OTHER_MODEL):
        output = model(**(inputs if model.config.is_encoder_decoder else {"input_ids": tokens}), use_cache=True)
        (cache,) = (value for value in output.values() if isinstance(value, Cache))
        cache = getattr(cache, "self_attention_cache", cache)
        keeps_keys = all(isinstance(layer, DynamicLayer) and layer.keys is not None for layer in cache.layers)
    is_causal = torch.allclose(output.logits[0, 0], output.logits[1, 0], atol=1e-3, rtol=1e-3)
    if not (is_causal and keeps_keys) or hasattr(model, "final_logits_bias"):
        raise ReelcapError(f"{name} is a {model.config.model_type} model, which vlm cannot write with: {_OTHER_MODEL}")
