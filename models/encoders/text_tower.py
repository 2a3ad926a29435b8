"""SigLIP's text tower, which places words among its image tower's features."""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path

import torch
from rich.console import Console
from torch import Tensor

from reelcap.base.errors import ReelcapError, explained
from reelcap.base.settings import EncoderSpec
from reelcap.base.terminal import ProgressBar, quiet_transformers
from reelcap.models.precision import autocast, best_device
from reelcap.models.pretrained.loading import load_pretrained
from reelcap.models.towers import tower_runner

_WORDS_AT_ONCE = 32
_WITHOUT = "set model.text_encoder=null to train without it"


def is_image_tower(name: str, encoder: EncoderSpec) -> bool:
    """Whether `encoder` is the image tower of the SigLIP model `name`. A folder is known by its last name."""
    folder = _as_path(name)
    is_named = folder.resolve().name == Path(encoder.name).name if folder.is_dir() else name == encoder.name
    return is_named and encoder.config.get("model_type") == "siglip_vision_model"


def check_text_tower(name: str, encoder: EncoderSpec, regions: bool) -> None:
    """Raise unless the model `name` holds the other half of `encoder`."""
    if encoder.config.get("model_type") != "siglip_vision_model":
        raise ReelcapError(
            f"model.text_encoder needs shards built with a SigLIP --encoder, not {encoder.name}: {_WITHOUT}"
        )
    if not is_image_tower(name, encoder):
        raise ReelcapError(
            f"model.text_encoder is {name}, but the shards are from {encoder.name}: give that model's hub name or "
            f"its folder's path, or {_WITHOUT}"
        )
    if regions and encoder.grid:
        raise ReelcapError(f"words cannot be compared with regions: set model.regions=false, or {_WITHOUT}")


def embed_words(name: str, words: Sequence[str], width: int, console: Console) -> Tensor:
    """Return each word's vector. Raises ReelcapError if the tower cannot be loaded."""
    known = _known_vectors(name, width)
    if new := [word for word in dict.fromkeys(words) if word not in known]:
        with (
            quiet_transformers(),
            explained(f"cannot download or read the text tower and tokenizer of {name}", _WITHOUT),
        ):
            tower, tokens = _tower_and_tokens(str(_as_path(name)), new, width)
        jobs = {at: tokens[at : at + _WORDS_AT_ONCE].clone() for at in range(0, len(new), _WORDS_AT_ONCE)}
        with ProgressBar(console, "word prior", len(new)) as progress:

            def finished(at: int, vectors: Tensor) -> None:
                known.update(zip(new[at : at + _WORDS_AT_ONCE], vectors, strict=True))
                progress.advance(len(vectors))

            tower_runner.get()(partial(_embedder, tower), jobs, finished)
        del tower
        torch.cuda.empty_cache()  # a worker may be about to use the same GPU
    return torch.stack([known[word] for word in words])


def _embedder(tower: torch.nn.Module, use_gpu: bool) -> Callable[[Tensor], Tensor]:
    device = best_device() if use_gpu else torch.device("cpu")
    tower.to(device)

    @torch.no_grad()
    def embed(tokens: Tensor) -> Tensor:
        with autocast("auto", device):
            return tower(tokens.to(device)).pooler_output.float().cpu()

    return embed


def _as_path(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises at an unknown user)


@lru_cache(1)
def _known_vectors(name: str, width: int) -> dict[str, Tensor]:
    """The runs of a comparison share them."""
    return {}


def _tower_and_tokens(name: str, words: list[str], width: int) -> tuple[torch.nn.Module, Tensor]:
    import transformers

    tower = load_pretrained(transformers.SiglipTextModel, name)
    if tower.head.out_features != width:
        raise ValueError(f"its vectors are {tower.head.out_features} wide, and the shards' features {width}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # The tower reads its last position and attends to the padding, so less of it gives other vectors.
    length = tower.config.max_position_embeddings
    return tower, torch.tensor(tokenizer(words, padding="max_length", truncation=True, max_length=length).input_ids)
