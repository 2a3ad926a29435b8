"""Which of a run's validated models to keep."""

from math import sqrt
from statistics import fmean, stdev

from scipy.special import stdtrit

from reelcap.eval.scores import READABLE_CIDER, main_metric
from reelcap.eval.warnings import FEW_SCORED_CLIPS
from reelcap.models.card import ValidationResult

CONFIDENCE = 0.95  # one-sided


def replaces(result: ValidationResult, earlier: ValidationResult, clips: int) -> bool:
    """Whether to prefer a model to an earlier one, given the number of validation clips. Without any, it is preferred.

    A later stage is usually the better one, and a small split often ranks it second by chance. So it loses only to a
    clear lead. Within a stage, and against the model that the run began with, the higher score wins.
    """
    if not result.scores:
        return True
    if not earlier.step and clips < FEW_SCORED_CLIPS:  # a score is then mostly chance
        return result.scores["loss"] < earlier.scores["loss"]
    metric = READABLE_CIDER if READABLE_CIDER in result.scores else main_metric(result.scores)
    if result.scores[metric] > earlier.scores[metric]:
        return True
    is_later_stage = earlier.step > 0 and earlier.stage != result.stage
    return is_later_stage and bool(earlier.parts) and not leads_clearly(earlier, result)


def leads_clearly(first: ValidationResult, second: ValidationResult) -> bool:
    """A paired t-test over the parts of the validation split."""
    leads = [one - other for one, other in zip(first.parts, second.parts, strict=True)]
    return fmean(leads) > stdtrit(len(leads) - 1, CONFIDENCE) * stdev(leads) / sqrt(len(leads))
