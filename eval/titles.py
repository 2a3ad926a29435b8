"""How scores are named to users, and which one ranks models."""

from collections.abc import Mapping

METRIC_TITLES = {
    "sacrebleu": "sacreBLEU",
    "cider": "CIDEr",
    "bleu4": "BLEU-4",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
}


def main_metric(scores: Mapping[str, object]) -> str:
    """The score that models are compared by: translations have sacrebleu's."""
    return "sacrebleu" if "sacrebleu" in scores else "cider"
