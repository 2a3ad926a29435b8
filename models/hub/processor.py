"""The recipe keys and the Processor of a hub model."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field

from reelcap.base.errors import ReelcapError
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.models.batch import Batch, Completions, Sentences
from reelcap.models.captioner.coverage import Coverage
from reelcap.models.config import MOST_TOKENS, DataConfig, ModelConfig
from reelcap.models.hub.chat import ChatFormat, Inputs
from reelcap.models.hub.source import Source
from reelcap.models.processor import ClipInput, Corpus, Processor
from reelcap.models.transfer import staged, to_device

if TYPE_CHECKING:
    from reelcap.models.card import ModelCard

CAPTION_PROMPT = "Describe this in one short sentence."
FEWEST_TOKENS, MOST_PROMPT_TOKENS = 48, 2048
_FRAMES_IN_BATCH, _MILLISECONDS_A_FRAME = 32, 1000


class HubConfig(ModelConfig):
    reads_prompts: ClassVar[bool] = True
    own_parts: ClassVar = {"language": {"tune": "lora"}}
    fixed_keys: ClassVar = ("name", "source")

    source: str | None = Field(None, min_length=1, description="A hub name or a folder. If unset, the shards' encoder")
    prompt: str = Field(CAPTION_PROMPT, description="What a row without a prompt is asked")

    def can_read(self, trained_on: VisualSpec, stored: VisualSpec) -> bool:
        """It can take some of any stored frames, but only all of its own visual tokens."""
        if stored.store == "frames":
            return stored.frames >= trained_on.frames
        return stored == trained_on

    def check_data_keys(self, data: DataConfig) -> None:
        if data.tokenizer != "shards":
            raise ValueError("a hub model has its own tokenizer: leave out data.tokenizer")

    def check_shards(self, visual: VisualSpec, is_new: bool) -> None:
        """It can read any stored frames, and its own visual tokens."""
        if not (visual.encoder.revision or (visual.store == "frames" and (self.source or not is_new))):
            raise ReelcapError(
                f"a hub model needs shards built with that model as their --encoder, and these have {visual.describe()}"
            )


class HubProcessor(Processor):
    """It keeps no files: the card names the published model and its revision."""

    def __init__(self, card: "ModelCard") -> None:
        super().__init__(card)
        self.source = Source(card.processor["name"], card.processor["revision"])
        self.chat = ChatFormat.of(self.source)
        self.check_prompt(self.config.prompt)

    @property
    def config(self) -> HubConfig:
        assert isinstance(self.card.model, HubConfig)
        return self.card.model

    @classmethod
    def fit(cls, card: "ModelCard", config: DataConfig, corpus: Corpus, start: Self | None) -> tuple[Self, list[str]]:
        model: Any = card.model
        encoder = card.visual.encoder
        stored = Source(encoder.name, encoder.revision or "")
        source = (
            start.source if start else Source.find(model.source) if model.source not in (None, stored.name) else stored
        )
        if card.visual.store == "features" and source != stored:
            raise ReelcapError(
                f"the shards hold the visual tokens of {stored.name}, which {source.name} cannot read: "
                "build them with it as --encoder, or leave out model.source"
            )
        card.processor = source._asdict()
        fitted = cls(card)
        for prompt in {*corpus.prompts.sample, *corpus.prompts.summary.longest}:
            fitted.check_prompt(prompt)
        lengths = Coverage.of_lengths(lambda text: len(fitted.chat.answer_ids(text)) - 1, corpus.targets)
        card.max_tokens = config.max_tokens or max(FEWEST_TOKENS, lengths.full_limit)
        card.usual_tokens = None if config.max_tokens else max(FEWEST_TOKENS, lengths.usual_limit)
        return fitted, lengths.check(card.max_tokens, "training")

    @classmethod
    def load(cls, card: "ModelCard", folder: Location) -> Self:
        return cls(card)

    def files(self) -> dict[str, bytes]:
        return {}

    @property
    def batch_size(self) -> int:
        return max(1, _FRAMES_IN_BATCH // self.card.visual.frames)

    def __call__(
        self, clips: Sequence[ClipInput], device: torch.device, stage: str | None = None, mask_prompts: float = 0.0
    ) -> Batch:
        examples = [(clip, example) for clip in clips for example in clip.examples]
        most = self.card.max_tokens if stage else MOST_TOKENS
        answers = [[self.chat.answer_ids(text)[:most] for text in example.references] for _, example in examples]
        references = Sentences.pad([tokens for own in answers for tokens in own or [[self.chat.end]]], device)
        owners = to_device(torch.tensor([number for number, own in enumerate(answers) for _ in own or [[]]]), device)
        has_references = to_device(torch.tensor(list(map(bool, answers))), device)
        prompted = (
            self.chat.with_prompt(self._media_inputs(clip.streams), example.prompt or self.config.prompt)
            for clip, example in examples
        )
        return Batch(
            ids=[example.id for _, example in examples],
            inputs=[{name: staged(tensor, device) for name, tensor in own.items()} for own in prompted],
            references=Completions(references, owners),
            loss_mask=references.mask() & has_references[owners, None],
            has_references=has_references,
            questions=frozenset(row for row, (_, one) in enumerate(examples) if self.is_question(one.prompt)),
        )

    def is_question(self, prompt: str) -> bool:
        return (prompt or self.config.prompt) != CAPTION_PROMPT

    def decode(self, tokens: Sequence[int]) -> str:
        return self.chat.decode(tokens)

    def piece(self, token: int) -> str:
        return self.chat.tokenizer.decode([token]).strip()

    def has_ended(self, tokens: Sequence[int]) -> bool:
        return tokens[-1] == self.chat.end

    def check_prompt(self, prompt: str) -> None:
        if len(prompt) > 16 * MOST_PROMPT_TOKENS or len(self.chat.answer_ids(prompt)) > MOST_PROMPT_TOKENS:
            raise ReelcapError(f"the prompt {prompt[:40]!r}... is over {MOST_PROMPT_TOKENS} tokens: shorten it")

    def reads_like(self, other: Processor) -> bool:
        return isinstance(other, HubProcessor) and (self.source, self.config.prompt) == (
            other.source,
            other.config.prompt,
        )

    def writes_like(self, other: Processor) -> bool:
        return self.reads_like(other)

    def _media_inputs(self, streams: Mapping[str, np.ndarray]) -> Inputs:
        if "frames" not in streams:
            return {name: torch.from_numpy(array) for name, array in streams.items()}
        frames, wanted = streams["frames"], min(len(streams["frames"]), self.card.visual.frames)
        # Shards that were built for another model do not say how long a clip lasts.
        milliseconds = int(streams.get("milliseconds", _MILLISECONDS_A_FRAME * len(frames)))
        return self.chat.media_inputs(frames[(2 * np.arange(wanted) + 1) * len(frames) // (2 * wanted)], milliseconds)
