"""A model such as SigLIP or CLIP, which places pictures and texts in one space."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from reelcap.base.errors import explained
from reelcap.base.settings import VisualSpec
from reelcap.base.terminal import quiet_transformers
from reelcap.models.encoders.text_tower import is_image_tower
from reelcap.models.precision import best_device
from reelcap.models.pretrained.loading import load_pretrained

# With a sigmoid loss, unrelated pairs have cosines below zero, which CLIPScore would clip. CLIP's are near 0.15.
SIGMOID_SHIFT = 0.2
_TEXTS_AT_ONCE = 32
_BREAKS = (r"[.!?;。\uff01\uff1f]\s*(?=\S)", r"\s+(?=\S)", r".(?=.)")  # after a sentence, a word or a character


def stores_own_features(name: str, visual: VisualSpec) -> bool:
    """Whether shards hold the frames' vectors that the model `name` would give."""
    return visual.store == "features" and is_image_tower(name, visual.encoder)


class Matcher:
    """Raises ReelcapError if `name` is not a hub name or a folder of a model with a picture and a text tower."""

    def __init__(self, name: str, device: torch.device | None = None) -> None:
        import transformers

        remedy = "give the hub name or the folder of a SigLIP or CLIP model"
        with quiet_transformers(), explained(f"cannot score pictures with {name}", remedy):
            self._model = load_pretrained(transformers.AutoModel, name).to(device or best_device())
            if not all(hasattr(self._model, f"get_{kind}_features") for kind in ("image", "text")):
                raise ValueError("it lacks a picture or a text tower")
            self._pictures = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self._limit = min(self._model.config.text_config.max_position_embeddings, self._tokenizer.model_max_length)
        self._is_sigmoid = hasattr(self._model, "logit_bias")
        self.shift = SIGMOID_SHIFT if self._is_sigmoid else 0.0

    @torch.inference_mode()
    def embed_clips(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """For each clip's uint8 frames, the direction of the mean of their unit vectors."""
        inputs = self._pictures([Image.fromarray(frame) for clip in clips for frame in clip], return_tensors="pt")
        frames = F.normalize(self._model.get_image_features(**inputs.to(self._model.device)).pooler_output)
        means = [own.mean(0) for own in frames.split([len(clip) for clip in clips])]
        return F.normalize(torch.stack(means)).cpu().numpy()

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors, and zeros for an empty text. One that is too long is the mean of its pieces, by length."""
        with quiet_transformers():
            pieces = [list(self._pieces(" ".join(text.lower().split()))) for text in texts]
        flat = [piece for own in pieces for piece in own]
        vectors = torch.cat([self._embed(flat[at : at + _TEXTS_AT_ONCE]) for at in range(0, len(flat), _TEXTS_AT_ONCE)])
        weighted = vectors * torch.tensor([[len(piece)] for piece in flat])
        return F.normalize(torch.stack([own.sum(0) for own in weighted.split(list(map(len, pieces)))])).numpy()

    def _embed(self, texts: list[str]) -> torch.Tensor:
        # SigLIP reads its last position and attends to the padding, so it needs all of that and no mask.
        tokens = self._tokenizer(
            texts,
            padding="max_length" if self._is_sigmoid else "longest",
            truncation=True,
            max_length=self._limit,
            return_attention_mask=not self._is_sigmoid,
            return_tensors="pt",
        )
        return F.normalize(self._model.get_text_features(**tokens.to(self._model.device)).pooler_output).cpu()

    def _pieces(self, text: str) -> Iterator[str]:
        """Halve the text until each piece fits, at the largest kind of break that it has."""
        if len(text) < 2 or len(self._tokenizer(text).input_ids) <= self._limit:
            yield text
            return
        places = next(filter(None, ([found.end() for found in re.finditer(kind, text)] for kind in _BREAKS)))
        middle = min(places, key=lambda place: abs(2 * place - len(text)))
        yield from self._pieces(text[:middle].rstrip())
        yield from self._pieces(text[middle:])
