"""Scoring a model on a split of a shard folder."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from reelcap.datasets.clips import canonical_split
from reelcap.datasets.reader import ShardFolder
from reelcap.errors import ReelcapError
from reelcap.eval.predictions import write_predictions
from reelcap.eval.scores import Scores, score_captions
from reelcap.models.precision import best_device
from reelcap.terminal import ProgressBar, make_console
from reelcap.training.model_folder import Model
from reelcap.training.prediction import captioned_split, predict


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    captions: dict[str, str]  # by clip id


def evaluate(
    model: str | PathLike[str],
    *,
    data: str | PathLike[str],
    split: str = "test",
    predictions: str | PathLike[str] | None = None,
    beam: int | None = None,
    shuffle: bool = False,
    meteor: bool = True,
    quiet: bool = False,
) -> Evaluation:
    """Caption a split and score it. `predictions` is a file to write the captions to, as COCO results.

    With `shuffle`, each clip is given another clip's pictures. A model that looks at them scores far lower.
    """
    split, shards, loaded = canonical_split(split), ShardFolder(Path(data)), Model.load(Path(model), best_device())
    card, stored = loaded.card, shards.manifest.visual
    if stored != card.visual:
        other = "other weights of that encoder" if stored.describe() == card.visual.describe() else stored.describe()
        raise ReelcapError(f"{model} needs shards built with {card.visual.describe()}; {data} has {other}")
    if predictions is not None and (Path(predictions).is_dir() or not Path(predictions).parent.is_dir()):
        raise ReelcapError(f"cannot write {predictions}: it must name a file in a folder that exists")
    references, places = captioned_split(shards, split, card.lang)
    if not references:
        raise ReelcapError(f"the {split} split of {data} has no captions in {card.lang}, the model's language")
    if shuffle:
        cycle = np.random.default_rng(0).permutation(len(places))
        places = [places[other] for other in np.roll(cycle, 1)[np.argsort(cycle)]]
    captions = {}
    with ProgressBar(make_console(quiet), "captions", len(places)) as bar:
        for clip, text in zip(references, predict(loaded, shards, places, card.decode.with_beam(beam)), strict=True):
            captions[clip] = text
            bar.advance(1)
    if predictions is not None:
        write_predictions(Path(predictions), captions)
    return Evaluation(score_captions(captions, references, lang=card.lang, meteor=meteor), captions)
