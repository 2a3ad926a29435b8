"""Frame encoders from timm. It is imported late: it is slow, and not needed to train on features."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from reelcap.base.errors import ReelcapError, explained
from reelcap.models.encoders.regions import pool_regions
from reelcap.models.encoders.sources import load_state, read_state, suggest
from reelcap.models.encoders.tiny import TINY


class TimmBackbone(nn.Module):
    """A timm model's pooled features and, if it has a classifier, its class probabilities."""

    def __init__(self, name: str, grid: int, *, pretrained: bool = False, classes: int | None = None) -> None:
        import timm

        super().__init__()
        self.model: Any = timm.create_model(name, pretrained=pretrained, num_classes=classes)
        self.grid = grid

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        cells = self.model.forward_features(pixels)
        streams = {"appearance": self.model.forward_head(cells, pre_logits=True)}
        if self.model.num_classes:
            streams["classes"] = self.model.forward_head(cells).float().softmax(1)
        if self.grid:
            channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
            extra = getattr(self.model, "num_prefix_tokens", 1)
            streams["regions"] = pool_regions(cells, self.grid, channels_last=channels_last, extra_tokens=extra)
        return streams


def load_timm(name: str, grid: int, weights: Path | None) -> tuple[nn.Module, dict[str, Any]]:
    """The backbone, with published weights or a file's, and the fields of its spec that timm knows."""
    import timm.data

    _check_name(name)
    options: dict[str, int] = {}
    if weights is None:
        with explained(f"cannot get the weights of encoder {name}", "give a file of them with --encoder-weights"):
            backbone = TimmBackbone(name, grid, pretrained=True)
    else:
        backbone, state = TimmBackbone(name, grid), read_state(weights)
        if (classes := _count_classes(backbone.model, state)) != backbone.model.num_classes:
            options = {"num_classes": classes}
            backbone = TimmBackbone(name, grid, classes=classes)
        load_state(backbone.model, state, ("AuxLogits.",), weights, name)  # Inception's second head only trains
    published = backbone.model.pretrained_cfg
    preprocessing = timm.data.resolve_model_data_config(backbone.model)
    return backbone, {
        "name": ".".join(filter(None, (published["architecture"], published.get("tag")))),
        "size": preprocessing["input_size"][-1],
        "crop_fraction": min(1.0, preprocessing["crop_pct"]),
        "mean": preprocessing["mean"],
        "std": preprocessing["std"],
        **({"config": options} if options else {}),
    }


def _check_name(name: str) -> None:
    import timm

    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        otherwise = f"use {TINY.name}, a timm model's name, or a transformers model's ORG/NAME or folder"
        hint = suggest(name, [TINY.name, *timm.list_models()], otherwise)
        raise ReelcapError(f"there is no encoder named {name}; {hint}")
    try:
        timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        hint = suggest(name, timm.list_pretrained(f"{architecture}.*"), f"use {architecture}")
        raise ReelcapError(f"encoder {architecture} has no weights tagged {tag}; {hint}") from None


def _count_classes(model: Any, state: dict[str, Tensor]) -> int:
    """A fine-tuned file has its own number of classes, and a self-supervised one has none."""
    heads = model.pretrained_cfg.get("classifier") or ()
    for head in [heads] if isinstance(heads, str) else heads:
        if (weight := state.get(f"{head}.weight")) is not None:
            return len(weight)
    return 0 if heads else model.num_classes
