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
    """Name the score that ranks models: sacreBLEU for translations, and CIDEr otherwise."""
    return "sacrebleu" if "sacrebleu" in scores else "cider"
