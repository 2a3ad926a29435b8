"""A pretrained language model that reads a clip as a few tokens from a resampler.

A decoder-only model has them, and any sentence to translate, as its prefix. An encoder-decoder has them as its input.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from reelcap.models.batch import Sentences
from reelcap.models.captioner.base import Captioner, Memory, State, TrainingClips
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.config import DataConfig, ModelConfig
from reelcap.models.layers.resampler import HEADS, Resampler, Shortcuts
from reelcap.models.layers.words import BANNED_LOGIT
from reelcap.models.pretrained.language_model import build_language_model, cached_language_model
from reelcap.models.pretrained.processor import LanguageModelProcessor, LanguageVocabulary
from reelcap.models.tuning import load_merged_weights

_ROWS_IN_PASS = 16  # on a CPU, sentences are scored in groups of like length, as padding costs as much as words


class VLMConfig(ModelConfig):
    can_translate: ClassVar[bool] = True
    fixed_keys: ClassVar = ("name", "language")
    own_parts: ClassVar = {"resampler": {}, "language": {"tune": "lora"}}

    language: str = Field("google/flan-t5-small", min_length=1, description="A language model's hub name or folder")
    vocabulary: Literal["captions", "whole"] = Field("captions", description="Which tokens the model may write")
    regions: bool = False
    frames: Literal["attention", "none"] = Field("attention", description="`none` translates the text alone")
    width: int = Field(256, ge=HEADS, multiple_of=HEADS, description="Width of the resampler")
    tokens: int = Field(8, ge=1, le=256, description="How many tokens a clip becomes")
    layers: PositiveInt = Field(1, description="Layers in the resampler")
    shortcuts: bool = Field(False, description="Add the mean frame to the embeddings and logits, for short runs")

    @property
    def uses_media(self) -> bool:
        return self.frames != "none"

    def uses_group(self, name: str) -> bool:
        return name == "language" or self.uses_media

    def check_data_keys(self, data: DataConfig) -> None:
        if data.tokenizer != "shards":
            raise ValueError(f"{self.name} has its language model's tokenizer: leave out data.tokenizer")


class VLM(Captioner):
    Config = VLMConfig
    Processor = LanguageModelProcessor
    source_ids: Tensor
    target_ids: Tensor
    ban: Tensor

    def __init__(self, config: VLMConfig, vocabulary: LanguageVocabulary, widths: Mapping[str, int]) -> None:
        super().__init__(config, vocabulary, widths)
        spec, self.language_name = vocabulary.language, config.language
        self.language: Any = build_language_model(spec)
        self.has_encoder: bool = self.language.config.is_encoder_decoder
        width = self.language.get_input_embeddings().weight.shape[1]
        sizes = widths["features"], config.width, config.tokens, config.layers, width
        self.resampler = Resampler(*sizes, config.dropout) if config.uses_media else None
        if self.resampler and config.shortcuts:
            self.resampler.shortcuts = Shortcuts(config.width, width, vocabulary.size)
        ban = torch.zeros(vocabulary.size)
        ban[list(vocabulary.banned)] = BANNED_LOGIT
        buffers = {
            "source_ids": torch.tensor(spec.source_ids()),
            "target_ids": torch.tensor(spec.target_ids()),
            "ban": ban,
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def parts(self) -> dict[str, nn.Module]:
        return {"language": self.language} | ({"resampler": self.resampler} if self.resampler else {})

    def initialise_from(self, clips: TrainingClips) -> None:
        load_merged_weights(self.language, cached_language_model(self.language_name).weights, copy=False)
        cached_language_model.cache_clear()
        if self.resampler:
            self.resampler.scale.copy_(self._embed(self.target_ids).float().square().mean().sqrt())

    def train(self, mode: bool = True) -> Self:
        """The language model's own dropout stays off: sampling and scoring would draw different masks."""
        super().train(mode)
        self.language.eval()
        return self

    def encode(self, visuals: Visuals) -> Memory:
        memory, parts, source = {}, [], visuals.source
        if self.resampler:
            seen = self.resampler(visuals.streams["features"], visuals.mask)
            tokens, memory["frame_weights"], mean = (part[source.clips] if source else part for part in seen)
            if self.resampler.shortcuts:
                words, memory["logits"] = self.resampler.shortcuts(mean)
                memory["words"] = words * self.resampler.scale
            parts.append((tokens, tokens.new_ones(tokens.shape[:2], dtype=torch.bool)))
        if source:
            parts.append((self._embed(self.source_ids[source.sentences.tokens]), source.sentences.mask()))
        inputs, mask = (torch.cat(pieces, 1) for pieces in zip(*parts, strict=True))
        if self.has_encoder:
            inputs = self.language.get_encoder()(inputs_embeds=inputs, attention_mask=mask).last_hidden_state
        return memory | {"inputs": inputs, "mask": mask}

    def start(self, memory: Memory, clips: Tensor) -> State:
        """The first step adds transformers' key-value cache, which later steps update in place."""
        return {"clip": clips}

    def step(self, memory: Memory, state: dict[str, Any], tokens: Tensor) -> tuple[Tensor, dict[str, Any]]:
        clips = state["clip"]
        cache = state["cache"] if "cache" in state else self._new_cache(memory, clips)
        logits = self._run(memory, clips, tokens[:, None], cache).logits[:, -1:]
        return self._log_probs(memory, clips, logits)[:, 0], {"clip": clips, "cache": cache}

    def reorder(self, state: dict[str, Any], rows: Tensor) -> dict[str, Any]:
        if "cache" in state:
            state["cache"].reorder_cache(rows)
        return state | {"clip": state["clip"][rows]}

    def score(self, memory: Memory, state: State, sentences: Sentences) -> Tensor:
        """In one pass over each whole sentence, with no cache."""
        tokens, lengths, order = sentences.tokens, sentences.lengths, sentences.lengths.argsort(stable=True)
        previous, scores = F.pad(tokens[:, :-1], (1, 0), value=self.vocabulary.start), []
        for rows in order.tensor_split(max(1, len(order) // _ROWS_IN_PASS) if tokens.is_cpu else 1):
            time = int(lengths[rows[-1]])
            logits = self._run(memory, state["clip"][rows], previous[rows, :time], None).logits[:, -time:]
            picked = (
                self._log_probs(memory, state["clip"][rows], logits).gather(2, tokens[rows, :time, None]).squeeze(2)
            )
            scores.append(F.pad(picked, (0, tokens.shape[1] - time)))
        return torch.cat(scores)[order.argsort()] * sentences.mask()

    def attention_by_token(self, memory: Memory, state: State, sentences: Sentences) -> Tensor | None:
        """The decoder's attention to the clip's tokens, over all heads and layers, times theirs to the frames."""
        if not self.resampler:
            return None
        previous = F.pad(sentences.tokens[:, :-1], (1, 0), value=self.vocabulary.start)
        stacks = [module for module in self.language.modules() if hasattr(module, "set_attn_implementation")]
        usual = self.language.config._attn_implementation
        for stack in stacks:
            stack.set_attn_implementation("eager")  # the others keep no weights
        try:
            output = self._run(memory, state["clip"], previous, None, output_attentions=True)
        finally:
            for stack in stacks:
                stack.set_attn_implementation(usual)
        frame_weights = memory["frame_weights"][state["clip"]]
        layers = output.cross_attentions if self.has_encoder else output.attentions
        to_clip = torch.stack([layer[:, :, -previous.shape[1] :, : frame_weights.shape[1]] for layer in layers])
        return F.normalize(to_clip.float().mean((0, 2)), p=1, dim=2) @ frame_weights

    def _new_cache(self, memory: Memory, clips: Tensor) -> Any:
        """A decoder-only model reads each prefix once, however many sentences follow it."""
        from transformers import DynamicCache, EncoderDecoderCache

        if self.has_encoder:
            return EncoderDecoderCache(DynamicCache(), DynamicCache())
        distinct, rows = clips.unique(return_inverse=True)
        mask, cache = memory["mask"][distinct], DynamicCache()
        self.language.base_model(
            inputs_embeds=memory["inputs"][distinct],
            attention_mask=mask,
            position_ids=self._positions(mask),
            cache=cache,
            use_cache=True,
        )
        cache.reorder_cache(rows)
        return cache

    def _run(self, memory: Memory, clips: Tensor, tokens: Tensor, cache: Any, **options: Any) -> Any:
        inputs, mask, words = memory["inputs"][clips], memory["mask"][clips], self._embed(self.target_ids[tokens])
        words = words + memory["words"][clips, None] if "words" in memory else words
        options |= {"cache": cache, "use_cache": cache is not None}
        if self.has_encoder:
            return self.language(encoder_outputs=(inputs,), attention_mask=mask, decoder_inputs_embeds=words, **options)
        past = 0 if cache is None else cache.get_seq_length()
        inputs = torch.cat([inputs, words], 1) if cache is None else words
        mask = F.pad(mask, (0, past + inputs.shape[1] - mask.shape[1]), value=True)
        return self.language(
            inputs_embeds=inputs,
            attention_mask=mask,
            position_ids=self._positions(mask)[:, past:],
            logits_to_keep=tokens.shape[1],
            **options,
        )

    def _positions(self, mask: Tensor) -> Tensor:
        """The padding after a source sentence takes none."""
        return (mask.cumsum(1) - 1).clamp(0, getattr(self.language.config, "max_position_embeddings", 1 << 30) - 1)

    def _embed(self, ids: Tensor) -> Tensor:
        return self.language.get_input_embeddings()(ids)

    def _log_probs(self, memory: Memory, clips: Tensor, logits: Tensor) -> Tensor:
        bias = self.ban + memory["logits"][clips, None] if "logits" in memory else self.ban
        return (logits.float() + bias).log_softmax(2)
