"""Frame encoders from Hugging Face transformers, which is imported late. A model's own code is never run."""

import re
from math import isqrt
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from reelcap.base.errors import ReelcapError, explained
from reelcap.base.terminal import quiet_transformers
from reelcap.models.encoders.regions import NO_PATCHES, pool_regions

_NOT_ARCHITECTURE = ("transformers_version", "torch_dtype", "dtype", "label2id", "return_dict", "torchscript")
_NAMES_CODE = ("_", "auto_map", "attn_implementation", "experts_implementation")  # a kernel may be a hub repository
_CLASS_TOKEN = re.compile(r"(cls_token|class_embedding|cls_register_token)$")
_OTHER_PREFIX_TOKENS = re.compile(r"(register_tokens|reg_token|distillation_token|dist_token)$")
_OTHER_MODEL = "choose an image classifier or backbone, such as facebook/dinov2-small"


class TransformersBackbone(nn.Module):
    """A vision model's pooled features and, if it has a classifier, its class probabilities."""

    def __init__(self, config: dict[str, Any], grid: int, pooling: str, model: Any = None) -> None:
        super().__init__()
        if model is None:
            kind, settings = _architecture(config)
            model = kind(settings)
        # A tanh layer on the class token is untrained or absent in most checkpoints.
        if hasattr(getattr(model.base_model, "pooler", None), "dense"):
            model.base_model.pooler = None
        for layer in model.modules():
            if isinstance(layer, nn.MultiheadAttention) and layer.batch_first:
                layer.register_forward_pre_hook(_patches_first_in_memory)
        self.model, self.grid, self.pooling = model.eval(), grid, pooling
        self.prefix_tokens = _count_tokens(model, _CLASS_TOKEN) + _count_tokens(model, _OTHER_PREFIX_TOKENS)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        cells, pooled, logits = self.outputs(pixels)
        if pooled is None and cells.ndim == 3:
            pooled = cells[:, 0] if self.pooling == "first" else cells[:, self.prefix_tokens :].mean(1)
        elif pooled is None:
            pooled = pool_regions(cells, 1)
        streams = {"appearance": pooled.flatten(1)}
        if logits is not None and logits.shape[1] > 1:
            streams["classes"] = logits.float().softmax(1)
        if self.grid:
            extra = max(self.prefix_tokens, 2 + getattr(self.model.config, "num_register_tokens", 0))
            streams["regions"] = pool_regions(cells, self.grid, extra_tokens=extra)
        return streams

    def outputs(self, pixels: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The last layer and, if the model has them, its pooled output and its logits."""
        seen: list[Any] = []  # a classifier does not return what its trunk made
        with self.model.base_model.register_forward_hook(lambda module, inputs, output: seen.append(output)):
            logits = self.model(pixel_values=pixels).get("logits")
        return seen[0].last_hidden_state, seen[0].get("pooler_output"), logits


def _count_tokens(model: nn.Module, names: re.Pattern[str]) -> int:
    """The learned tokens with such names. An attention pooling head's query is not in the sequence."""
    found = [weight for name, weight in model.named_parameters() if names.search(name) and "head." not in name]
    return sum(weight.shape[:-1].numel() for weight in found)


def _patches_first_in_memory(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """SigLIP's attention pooling transposes its keys. Unless that leaves them contiguous, torch copies the weights for
    every patch, which is a third of the whole encoder's time in bf16."""
    if len(inputs) != 3 or inputs[1] is not inputs[2] or inputs[0] is inputs[1]:
        return inputs
    keys = inputs[1].transpose(0, 1).contiguous().transpose(0, 1)
    return inputs[0], keys, keys


def load_transformers(name: str, grid: int) -> tuple[nn.Module, dict[str, Any]]:
    """The backbone of a hub model or a local folder, and the fields of its spec that transformers knows."""
    import transformers

    is_local = Path(name).is_dir()
    remedy = "name a hub model that can be reached, or a folder with its config, image processor and weights"
    with quiet_transformers(), explained(f"cannot get encoder {name}", remedy):
        config = _vision_config(name)
        kind, settings = _architecture(config)
        if kind.main_input_name != "pixel_values" or settings.is_encoder_decoder:
            raise ReelcapError(f"{name} is a {settings.model_type} model, not an image encoder: {_OTHER_MODEL}")
        preprocessing = _preprocessing(transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False))
        model, report = kind.from_pretrained(
            name, config=settings, dtype=torch.float32, use_kernels=False, output_loading_info=True
        )
    backbone = TransformersBackbone(config, grid, "first", model)
    if missing := set(report["missing_keys"]) & model.state_dict().keys():
        raise ReelcapError(f"the weights of encoder {name} lack {min(missing)}: {_OTHER_MODEL}")
    size = preprocessing["size"]
    with torch.inference_mode(), explained(f"encoder {name} cannot encode a picture", "choose another"):
        cells, pooled, _ = backbone.outputs(torch.zeros(1, 3, size, size))
    fields = {"library": "transformers", "config": config, **preprocessing}
    if cells.ndim == 3 and pooled is None and not _count_tokens(model, _CLASS_TOKEN):
        fields["pooling"] = backbone.pooling = "mean"
    patch: Any = getattr(settings, "patch_size", ())
    # YOLOS's tokens can number a square, though a hundred of them are not patches.
    is_plain_vit = cells.ndim == 3 and backbone.prefix_tokens > 0 and isinstance(patch, int)
    if grid and is_plain_vit and isqrt(cells.shape[1]) > size // patch:
        raise ReelcapError(NO_PATCHES)
    # A folder is known by its last name, so that it can move.
    name = Path(name).resolve().name if is_local else name
    return backbone, {"name": name, **fields}


def architecture_keys(config: dict[str, Any]) -> dict[str, Any]:
    """A config without what could name code to run."""
    return {key: value for key, value in config.items() if not key.startswith(_NAMES_CODE)}


def _vision_config(name: str) -> dict[str, Any]:
    """The published config, less what does not shape the network. Of a model such as CLIP, the image tower's."""
    import transformers

    config, _ = transformers.PreTrainedConfig.get_config_dict(name)
    if "model_type" not in config:
        raise ValueError("it has no config.json that names a model_type")
    if config["model_type"] not in transformers.CONFIG_MAPPING:
        raise ReelcapError(f"transformers has no {config['model_type']} model, and {name}'s own code is never run")
    if "vision_config" in config:
        tower = transformers.AutoConfig.for_model(**config).vision_config
        config = tower.to_diff_dict() | {"model_type": tower.model_type}
    if labels := config.pop("id2label", None):
        config["num_labels"] = len(labels)
    return {key: value for key, value in config.items() if key not in _NOT_ARCHITECTURE and not key.startswith("_")}


def _architecture(config: dict[str, Any]) -> tuple[Any, Any]:
    """The model's class, with its classifier if it was saved with one, and its config object."""
    import transformers

    settings = transformers.AutoConfig.for_model(**architecture_keys(config))
    for saved in settings.architectures or ():
        if "ForImageClassification" in saved and hasattr(transformers, saved):
            return getattr(transformers, saved), settings
    if type(settings) not in transformers.MODEL_MAPPING:
        raise ReelcapError(f"transformers cannot run a {settings.model_type} model alone: {_OTHER_MODEL}")
    kind = transformers.MODEL_MAPPING[type(settings)]
    return kind[0] if isinstance(kind, tuple) else kind, settings


def _preprocessing(processor: Any) -> dict[str, Any]:
    """Processors name their steps in many ways, so the size and the scaling are measured on plain pictures."""
    pictures = [Image.new("RGB", (512, 512), colour) for colour in ("black", "white", "red")]
    pixels = processor(pictures, return_tensors="pt")["pixel_values"].double()
    size = pixels.shape[-1]
    if pixels.shape[1:] != (3, size, size):
        raise ReelcapError(f"this encoder does not take one square RGB picture: {_OTHER_MODEL}")
    black, white, red = pixels[:, :, size // 2, size // 2]
    if not torch.allclose(red, torch.cat([white[:1], black[1:]])):
        raise ReelcapError(f"this encoder does not take its colours in RGB order: {_OTHER_MODEL}")
    fraction = 1.0
    if getattr(processor, "crop_pct", None):
        fraction = processor.crop_pct if size < 384 else 1.0  # ConvNeXt's processor crops only small pictures
    elif getattr(processor, "do_center_crop", False):
        fraction = size / (processor.size.get("shortest_edge") or processor.size.get("height") or size)
    return {
        "size": size,
        "crop_fraction": min(1.0, fraction),
        "mean": [round(level, 4) + 0.0 for level in (black / (black - white)).tolist()],
        "std": [round(level, 4) for level in (1 / (white - black)).tolist()],
    }
