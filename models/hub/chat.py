"""A clip, a prompt and an answer as tokens, by the model's own processor and chat template."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from reelcap.base.errors import explained
from reelcap.base.terminal import quiet_transformers
from reelcap.models.hub.source import Source

Inputs = dict[str, Tensor]  # a processor's output for one clip
PER_TOKEN = ("input_ids", "token_type_ids", "mm_token_type_ids")
_BLANK = "REELCAPBLANK"  # stands for a prompt or an answer in the template
# Tiling would cut one still picture into as many as 17.
_NO_TILES = {"do_image_splitting": False, "crop_to_patches": False}


class ChatFormat:
    def __init__(self, processor: Any) -> None:
        self.processor, self.tokenizer = processor, processor.tokenizer
        added = self.tokenizer.added_tokens_decoder
        self._special = {*self.tokenizer.all_special_ids, *(number for number in added if added[number].special)}
        self.image_options = {key: off for key, off in _NO_TILES.items() if hasattr(processor.image_processor, key)}
        self.reads_video = getattr(processor, "video_processor", None) is not None
        question, answer = _question(["image"], "?"), {"role": "assistant", "content": [_text(_BLANK)]}
        asked = processor.apply_chat_template([question], add_generation_prompt=True)
        before, _, after = processor.apply_chat_template([question, answer]).partition(_BLANK)
        self._lead = lead if (lead := before.removeprefix(asked)).isspace() else ""
        ends = [token for token in self._ids(after) if token in self._special]
        self.end: int = ends[0] if ends else self.tokenizer.eos_token_id

    @classmethod
    def of(cls, source: Source) -> Self:
        """Load a model's processor. Raises ReelcapError if it fails on a blank picture or clip."""
        with explained(f"the processor of {source.name} cannot take a clip and a prompt", "choose another model"):
            chat = cls(source.processor())
            for frames in (1, 2):
                chat.with_prompt(chat.media_inputs(np.zeros((frames, 64, 64, 3), np.uint8), 2000), "?")
        return chat

    def media_inputs(self, frames: np.ndarray, milliseconds: int) -> Inputs:
        """Preprocess uint8 frames from the centres of equal spans of a clip. The prompt is left blank.

        One frame is given as an image, and so is each of several if the model has no processor for video.
        """
        count, is_video = len(frames), self.reads_video and len(frames) > 1
        question = _question(["video"] if is_video else ["image"] * count, _BLANK)
        text = self.processor.apply_chat_template([question], add_generation_prompt=True)
        if is_video:
            metadata = [video_metadata(count, milliseconds)]
            media = {"videos": [[frames]], "video_metadata": metadata, "do_sample_frames": False}
        else:
            media = {"images": [list(frames)], **self.image_options}
        has_start = bool(self.tokenizer.bos_token) and text.startswith(self.tokenizer.bos_token)
        with quiet_transformers():
            inputs = self.processor(
                text=[text],
                **media,
                input_data_format="channels_last",
                add_special_tokens=not has_start,
                return_tensors="pt",
            )
        return {name: value for name, value in inputs.items() if isinstance(value, Tensor) and name != "attention_mask"}

    def with_prompt(self, inputs: Mapping[str, Tensor], prompt: str) -> Inputs:
        """Fill in the blank. Only the text between the special tokens around it is tokenized again."""
        ids = inputs["input_ids"][0].tolist()
        end, marks = len(ids), [at for at, token in enumerate(ids) if token in self._special]
        for mark in reversed(marks):
            text = self.tokenizer.decode(ids[mark:end], clean_up_tokenization_spaces=False)
            if _BLANK in text:
                break
            end = mark
        else:
            raise ValueError("its chat template has no place for a prompt after a special token")
        text = text.replace(_BLANK, prompt.strip())
        if self._special.isdisjoint(self._ids(prompt)):
            words = self._ids(text)[1:]
        else:  # "<image>" in a prompt is text
            words = self._ids(text.removeprefix(self.tokenizer.decode(ids[mark])), split_special_tokens=True)
        tail = torch.tensor([[*words, *ids[end:]]], dtype=torch.long)
        filled = {name: F.pad(inputs[name][:, : mark + 1], (0, tail.shape[1])) for name in PER_TOKEN if name in inputs}
        filled["input_ids"][:, mark + 1 :] = tail
        return {**inputs, **filled}

    def answer_ids(self, text: str) -> list[int]:
        return [*self._ids(self._lead + text.strip(), split_special_tokens=True), self.end]

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self.tokenizer.decode([token for token in tokens if token not in self._special]).split())

    def _ids(self, text: str, **options: bool) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, **options)


def video_metadata(frames: int, milliseconds: int) -> dict[str, Any]:
    """Describe the clip as one with a frame for each millisecond, so that a model is told the frames' true times."""
    indices = [(2 * span + 1) * milliseconds // (2 * frames) for span in range(frames)]
    return {"total_num_frames": milliseconds, "fps": 1000, "duration": milliseconds / 1000, "frames_indices": indices}


def _question(media: list[str], prompt: str) -> dict[str, Any]:
    return {"role": "user", "content": [*({"type": kind} for kind in media), _text(prompt)]}


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
