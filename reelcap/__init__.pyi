# The public API. lazy_loader reads this list at run time, and needs relative imports.

from .api.captioning import caption_archive as caption_archive
from .api.comparison import compare as compare
from .api.evaluation import evaluate as evaluate
from .api.inspection import Inspection as Inspection
from .api.inspection import inspect_shards as inspect_shards
from .api.shards import ShardSummary as ShardSummary
from .api.shards import build_shards as build_shards
from .api.shards import translate_shards as translate_shards
from .api.shards import verify_shards as verify_shards
from .api.training import StageResult as StageResult
from .api.training import TrainResult as TrainResult
from .api.training import train as train
from .base.errors import ReelcapError as ReelcapError
from .eval.scores import Scores as Scores
from .inference.archive.progress import CaptionSummary as CaptionSummary
from .inference.captioning import CaptionModel as CaptionModel
from .inference.captioning import caption as caption
from .inference.description import Candidate as Candidate
from .inference.description import Description as Description
from .inference.evaluation import Evaluation as Evaluation
from .inference.export import export as export
from .inference.reports.captions import report_captions as report_captions
from .inference.reports.page import report as report
from .inference.scoring.pairing import score as score
from .inference.translation import TranslationModel as TranslationModel
from .inference.translation import translate as translate
from .training.comparisons.table import Comparison as Comparison
from .training.comparisons.table import ComparisonRow as ComparisonRow

__version__: str
