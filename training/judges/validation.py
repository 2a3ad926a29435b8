"""The judges' scores of validation captions, on the scales of `reelcap score`."""

import math
from collections.abc import Collection, Sequence
from statistics import fmean

import numpy as np

from reelcap.base.task import Example
from reelcap.eval.metrics.clip_score import clip_score, ref_clip_score, self_retrieval
from reelcap.eval.rewards.base import Judges


def judge_each(
    judges: Judges, names: Collection[str], examples: Sequence[Example], captions: Sequence[str]
) -> list[dict[str, float]]:
    """Each caption's scores. Any picture score brings `clip_score` and `self_retrieval`, which cost no more."""
    columns: dict[str, np.ndarray] = {}
    if set(names) - {"fluency"}:
        written, pictures = judges.embed(captions), judges.pictures([example.id for example in examples])
        matches = clip_score(written, pictures, judges.shift)
        columns["clip_score"] = 100 * matches
        columns["self_retrieval"] = self_retrieval(written, pictures, judges.pictures_of("val"))
        if "ref_clip_score" in names:
            references = judges.embed_references([example.references for example in examples])
            columns["ref_clip_score"] = 100 * ref_clip_score(matches, written, references)
    rows = [{name: float(own[at]) for name, own in columns.items()} for at in range(len(captions))]
    if "fluency" in names:
        for row, caption, loss in zip(rows, captions, judges.losses(captions), strict=True):
            row |= {"perplexity": float(loss)} if caption.strip() else {}
    return rows


def mean_scores(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    """Of what `judge_each` returned, whose perplexities are logarithms."""
    means = {name: fmean(row[name] for row in rows if name in row) for name in sorted(set().union(*rows))}
    return {name: math.exp(mean) if name == "perplexity" else mean for name, mean in means.items()}
