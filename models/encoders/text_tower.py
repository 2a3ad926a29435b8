"""SigLIP's text tower, which places words among its image tower's features."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from reelcap.errors import ReelcapError
from reelcap.models.encoders.sources import explained
from reelcap.models.precision import autocast
from reelcap.settings import EncoderSpec
from reelcap.terminal import quiet_transformers

_WORDS_AT_ONCE = 32
_WITHOUT = "set model.text_encoder=null to train without it"


def check_text_tower(name: str, encoder: EncoderSpec) -> None:
    """Raise unless the model `name` holds the other half of `encoder`."""
    if encoder.config.get("model_type") != "siglip_vision_model":
        raise ReelcapError(
            f"model.text_encoder needs shards from a SigLIP encoder, not {encoder.name}: build them with "
            f"--encoder {name}, or {_WITHOUT}"
        )
    if encoder.name not in (name, Path(name).resolve().name):
        raise ReelcapError(
            f"model.text_encoder is {name}, but the shards are from {encoder.name}: set it to what --encoder was"
        )


def embed_words(name: str, words: Sequence[str]) -> Iterator[Tensor]:
    """The vectors of some words at a time."""
    import transformers

    with quiet_transformers(), explained(f"cannot get the text tower and tokenizer of {name}", _WITHOUT):
        tower, report = transformers.SiglipTextModel.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True
        )
        if report["missing_keys"]:
            raise ValueError(f"its weights lack {min(report['missing_keys'])}")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        # The tower reads its last position and attends to the padding, so less of it gives other vectors.
        length = tower.config.max_position_embeddings
        tokens = tokenizer(list(words), padding="max_length", truncation=True, max_length=length).input_ids
    for some in torch.tensor(tokens).split(_WORDS_AT_ONCE):
        with torch.no_grad(), autocast("auto", some.device):
            vectors = tower(some).pooler_output
        yield vectors.float()
