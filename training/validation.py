"""Scoring the validation split across workers."""

from itertools import islice

from torch import distributed

from reelcap.datasets.order import share
from reelcap.datasets.reader import ShardFolder
from reelcap.eval.fluency import stops_mid_phrase
from reelcap.eval.scores import score_captions
from reelcap.training.events import Example
from reelcap.training.model_folder import Model
from reelcap.training.prediction import captioned_split, predict

EXAMPLES, EXAMPLE_REFERENCES = 16, 5


class Validator:
    def __init__(self, shards: ShardFolder, lang: str) -> None:
        self.shards, self.lang = shards, lang
        has_split = "val" in shards.manifest.splits
        self.references, self.places = captioned_split(shards, "val", lang) if has_split else ({}, [])

    @property
    def usable(self) -> bool:
        """CIDEr is zero on one clip, whatever the caption."""
        return len(self.places) > 1

    def __call__(self, model: Model) -> tuple[dict[str, float], list[Example]]:
        """Every worker must call this. The first scores all the predictions at once; the others get nothing."""
        if not self.usable:
            return {}, []
        rank, world = distributed.get_rank(), distributed.get_world_size()
        own = [self.places[at] for at in share(len(self.places), rank, world)]
        parts: list[list[str]] = [[] for _ in range(world)]
        distributed.all_gather_object(parts, list(predict(model, self.shards, own)))
        if rank:
            return {}, []
        captions = [caption for part in parts for caption in part]
        predictions = dict(zip(self.references, captions, strict=True))
        scores = score_captions(predictions, self.references, lang=self.lang, meteor=False).as_dict()
        numbers = {name: value for name, value in scores.items() if isinstance(value, float)} | {
            "distinct": len(set(captions)) / len(captions),
            "mid_phrase": sum(map(stops_mid_phrase, captions)) / len(captions),
        }
        shown = islice(predictions.items(), EXAMPLES)
        return numbers, [Example(clip, caption, self.references[clip][:EXAMPLE_REFERENCES]) for clip, caption in shown]
