"""Train models that describe video and images. The names in `__all__` are the public API; the rest may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reelcap.errors import ReelcapError
from reelcap.privacy import switch_off_telemetry

if TYPE_CHECKING:
    from reelcap.api.captioning import CaptionModel, caption
    from reelcap.api.evaluation import Evaluation, evaluate
    from reelcap.api.scoring import score
    from reelcap.api.shards import ShardSummary, build_shards, verify_shards
    from reelcap.api.training import StageResult, TrainResult, train
    from reelcap.eval.scores import Scores

__version__ = "0.1.0"
__all__ = [
    "CaptionModel",
    "Evaluation",
    "ReelcapError",
    "Scores",
    "ShardSummary",
    "StageResult",
    "TrainResult",
    "build_shards",
    "caption",
    "evaluate",
    "score",
    "train",
    "verify_shards",
]

# Each name is imported on first use, so that a program pays only for the libraries that it needs.
_MODULES = {
    "api.captioning": ("CaptionModel", "caption"),
    "api.evaluation": ("Evaluation", "evaluate"),
    "api.scoring": ("score",),
    "api.shards": ("ShardSummary", "build_shards", "verify_shards"),
    "api.training": ("StageResult", "TrainResult", "train"),
    "eval.scores": ("Scores",),
}

switch_off_telemetry()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"reelcap.{module}"), name)
        raise AttributeError(f"module 'reelcap' has no attribute {name!r}")
