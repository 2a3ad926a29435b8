"""Finding and loading a published model, by hub name or folder. Its own code is never run."""

import hashlib
import json
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from reelcap.base.errors import ReelcapError, explained
from reelcap.base.memory import keep_freed_memory
from reelcap.base.settings import EncoderSpec
from reelcap.base.terminal import quiet_transformers
from reelcap.models.hub import tower_attention
from reelcap.models.initialisation import EmptyWeights

LONGEST_SIDE = 1024  # of the frames that a model's processor is given
_EXAMPLE = "such as HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
_KERNEL_ON_THE_HUB = re.compile(r'_implementation": "[^"]*/')
_BLOCKS, _BLOCK_BYTES = 256, 4096  # of a file of weights, to tell it from another


class Source(NamedTuple):
    name: str  # on the hub, or a folder's absolute path
    revision: str  # the hub's commit, or a digest of the folder's weights

    @classmethod
    def find(cls, name: str) -> Self:
        """Pin a model as it is today. Raises ReelcapError if it cannot be reached, or is of no use here."""
        from transformers.utils import cached_file

        if (folder := Path(name)).is_dir():
            source = cls(str(folder.resolve()), _digest(folder))
        else:
            with explained(f"{name} is neither a folder nor a hub model that can be reached", "check its name"):
                source = cls(name, Path(str(cached_file(name, "config.json"))).parent.name)
        source.config()
        return source

    def encoder_spec(self) -> EncoderSpec:
        """What shards record of it."""
        return EncoderSpec(
            name=self.name, revision=self.revision, size=LONGEST_SIDE, crop_fraction=1, mean=(), std=(), streams={}
        )

    def config(self) -> Any:
        import transformers

        with quiet_transformers(), self._explained():
            fields = transformers.PreTrainedConfig.get_config_dict(self.name, **self._options())[0]
            if not writes_text(fields):
                raise ReelcapError(
                    f"{self.name} is a {fields.get('model_type', 'unknown')} model, which transformers does not "
                    "list as one that writes about pictures. "
                    f"reelcap runs no code from the hub: choose a model {_EXAMPLE}"
                )
            if "quantization_config" in fields or _KERNEL_ON_THE_HUB.search(json.dumps(fields)):
                raise ReelcapError(f"{self.name} is quantised, or names kernels on the hub: choose its plain weights")
            config = transformers.AutoConfig.for_model(**fields)
        if config.is_encoder_decoder:
            raise ReelcapError(f"{self.name} is an encoder-decoder: choose a chat model {_EXAMPLE}")
        return config

    def processor(self) -> Any:
        import transformers

        with quiet_transformers(), self._explained():
            processor = transformers.AutoProcessor.from_pretrained(self.name, **self._options())
        if not getattr(processor, "chat_template", None):
            raise ReelcapError(f"{self.name} has no processor with a chat template: choose a chat model {_EXAMPLE}")
        return processor

    def network(self) -> Any:
        """Its weights keep their published type, and stay mapped from their files until they are used."""
        import transformers

        config = self.config()
        kind: Any = transformers.AutoModelForImageTextToText
        with quiet_transformers(), self._explained():
            network, report = kind.from_pretrained(
                self.name, config=config, dtype="auto", use_kernels=False, output_loading_info=True, **self._options()
            )
        if report["missing_keys"]:
            raise ReelcapError(f"the weights of {self.name} lack {min(report['missing_keys'])}: download them again")
        if network.dtype is not torch.float32:  # computed buffers, such as an embedding's scale, have been rounded
            with quiet_transformers(), EmptyWeights():
                exact, stored = kind.from_config(config, dtype=torch.float32), network.state_dict()
            for name, buffer in network.named_buffers():
                buffer.data = buffer.data if name in stored else exact.get_buffer(name)
        tower_attention.install(network)
        keep_freed_memory()
        return network.eval().requires_grad_(False)

    def _options(self) -> dict[str, Any]:
        if not (folder := Path(self.name)).is_absolute():
            return {"revision": self.revision, "trust_remote_code": False}
        if _digest(folder) != self.revision:
            raise ReelcapError(f"{folder} is missing, or its weights have changed: put back the model that was there")
        return {"trust_remote_code": False}

    def _explained(self) -> AbstractContextManager[None]:
        return explained(f"cannot load {self.name}", f"check that it is whole, or choose another {_EXAMPLE}")


def writes_text(config: dict[str, Any]) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

    return config.get("model_type") in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES


def names_chat_model(name: str) -> bool:
    """Whether an `--encoder` writes text and has a chat template. Any other name is tried as a vision backbone."""
    if name.startswith("timm/") or ("/" not in name and not Path(name).is_dir()):
        return False
    import transformers

    try:
        with quiet_transformers():
            if not writes_text(transformers.PreTrainedConfig.get_config_dict(name)[0]):
                return False
            return bool(transformers.ProcessorMixin.get_processor_dict(name)[0].get("chat_template"))
    except (OSError, ValueError):
        return False


def _digest(folder: Path) -> str:
    """Hash evenly spaced blocks of the weights. Reading all of them would take minutes on every worker."""
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        with path.open("rb") as file:
            for block in range(_BLOCKS):
                file.seek(block * path.stat().st_size // _BLOCKS)
                digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()
