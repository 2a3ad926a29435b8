"""Train models that describe video and images. The names in `__all__` are the public API; the rest may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reelcap.errors import ReelcapError
from reelcap.privacy import switch_off_telemetry

if TYPE_CHECKING:
    from reelcap.api.captioning import CaptionModel, Description, caption
    from reelcap.api.comparison import compare
    from reelcap.api.comparison_table import Comparison, ComparisonRow
    from reelcap.api.evaluation import Evaluation, evaluate
    from reelcap.api.inspection import Inspection, inspect_shards
    from reelcap.api.pivot import translate_shards
    from reelcap.api.reporting import report
    from reelcap.api.scoring import score
    from reelcap.api.shards import ShardSummary, build_shards, verify_shards
    from reelcap.api.training import StageResult, TrainResult, train
    from reelcap.api.translation import TranslationModel, translate
    from reelcap.eval.scores import Scores
    from reelcap.training.writing import Candidate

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
    "api.captioning": ("CaptionModel", "Description", "caption"),
    "api.comparison": ("compare",),
    "api.comparison_table": ("Comparison", "ComparisonRow"),
    "api.evaluation": ("Evaluation", "evaluate"),
    "api.inspection": ("Inspection", "inspect_shards"),
    "api.reporting": ("report",),
    "api.pivot": ("translate_shards",),
    "api.scoring": ("score",),
    "api.shards": ("ShardSummary", "build_shards", "verify_shards"),
    "api.training": ("StageResult", "TrainResult", "train"),
    "api.translation": ("TranslationModel", "translate"),
    "eval.scores": ("Scores",),
    "training.writing": ("Candidate",),
}

switch_off_telemetry()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"reelcap.{module}"), name)
        raise AttributeError(f"module 'reelcap' has no attribute {name!r}")
