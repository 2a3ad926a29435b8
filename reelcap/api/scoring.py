"""Scoring a file of predictions. This does not import PyTorch."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from reelcap.base.paths import as_paths
from reelcap.base.text import canonical_lang
from reelcap.eval.scores import Scores, score_captions
from reelcap.inference.scoring.pairing import read_paired_captions


def score(
    predictions: str | PathLike[str],
    references: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    lang: str = "en",
    columns: Mapping[str, str] | None = None,
    subset: bool = False,
    meteor: bool = True,
) -> Scores:
    """Score predictions, or a file that `caption` wrote, against annotation files, whose `columns` may be named.

    Unless `subset` is set, every clip of each split that has predictions needs one. Predictions for exactly
    one of the splits that `build_shards` would assign count as whole.
    """
    lang = canonical_lang(lang)
    captions, reference_captions = read_paired_captions(
        Path(predictions), as_paths(references), lang=lang, columns=columns, subset=subset
    )
    return score_captions(captions, reference_captions, lang=lang, meteor=meteor)
