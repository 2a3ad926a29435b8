"""Train models that describe video and images. The names in `__all__` are the public API; the rest may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reelcap.base.errors import ReelcapError
from reelcap.base.privacy import switch_off_telemetry

if TYPE_CHECKING:
    from reelcap.api.comparison import compare
    from reelcap.api.inspection import Inspection, inspect_shards
    from reelcap.api.pivot import translate_shards
    from reelcap.api.scoring import score
    from reelcap.api.shards import ShardSummary, build_shards, verify_shards
    from reelcap.api.training import StageResult, TrainResult, train
    from reelcap.eval.scores import Scores
    from reelcap.inference.captioning import CaptionModel, Description, caption
    from reelcap.inference.evaluation import Evaluation, evaluate
    from reelcap.inference.generation import Candidate
    from reelcap.inference.reports.page import report
    from reelcap.inference.translation import TranslationModel, translate
    from reelcap.training.comparisons.table import Comparison, ComparisonRow

__version__ = "0.1.0"
__all__ = [
    "Candidate",
    "CaptionModel",
    "Comparison",
    "ComparisonRow",
    "Description",
    "Evaluation",
    "Inspection",
    "ReelcapError",
    "Scores",
    "ShardSummary",
    "StageResult",
    "TrainResult",
    "TranslationModel",
    "build_shards",
    "caption",
    "compare",
    "evaluate",
    "inspect_shards",
    "report",
    "score",
    "train",
    "translate",
    "translate_shards",
    "verify_shards",
]

# Each name is imported on first use, so that a program pays only for the libraries that it needs.
_MODULES = {
    "inference.captioning": ("CaptionModel", "Description", "caption"),
    "api.comparison": ("compare",),
    "training.comparisons.table": ("Comparison", "ComparisonRow"),
    "inference.evaluation": ("Evaluation", "evaluate"),
    "api.inspection": ("Inspection", "inspect_shards"),
    "inference.reports.page": ("report",),
    "api.pivot": ("translate_shards",),
    "api.scoring": ("score",),
    "api.shards": ("ShardSummary", "build_shards", "verify_shards"),
    "api.training": ("StageResult", "TrainResult", "train"),
    "inference.translation": ("TranslationModel", "translate"),
    "eval.scores": ("Scores",),
    "inference.generation": ("Candidate",),
}

switch_off_telemetry()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"reelcap.{module}"), name)
        raise AttributeError(f"module 'reelcap' has no attribute {name!r}")
