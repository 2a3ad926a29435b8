"""Scoring the validation split across workers."""

from itertools import islice

from torch import distributed

from reelcap.datasets.order import share
from reelcap.datasets.reader import ShardFolder
from reelcap.eval.scores import score_captions
from reelcap.training.corpus import references_of, stored_items
from reelcap.training.events import Example
from reelcap.training.model_folder import Model, ModelCard
from reelcap.training.prediction import predict

EXAMPLES, EXAMPLE_REFERENCES = 16, 5


class Validator:
    def __init__(self, shards: ShardFolder, card: ModelCard) -> None:
        self.shards, self.card = shards, card
        has_split = "val" in shards.manifest.splits
        self.items = stored_items(shards, "val", card.lang, card.source_lang) if has_split else []
        self.references = references_of(self.items)

    @property
    def usable(self) -> bool:
        """CIDEr is zero on one clip, whatever the caption."""
        return len(self.items) > 1

    def __call__(self, model: Model) -> tuple[dict[str, float], list[Example]]:
        """Every worker must call this. The first scores all the predictions at once; the others get nothing."""
        if not self.usable:
            return {}, []
        rank, world = distributed.get_rank(), distributed.get_world_size()
        own = [self.items[at] for at in share(len(self.items), rank, world)]
        parts: list[list[str]] = [[] for _ in range(world)]
        distributed.all_gather_object(parts, list(predict(model, self.shards, own)))
        if rank:
            return {}, []
        captions = [caption for part in parts for caption in part]
        predictions = dict(zip(self.references, captions, strict=True))
        scores = score_captions(
            predictions, self.references, lang=self.card.lang, meteor=False, sacrebleu=bool(self.card.source_lang)
        ).as_dict()
        numbers = {name: value for name, value in scores.items() if isinstance(value, float)}
        shown = islice(predictions.items(), EXAMPLES)
        return numbers, [Example(clip, caption, self.references[clip][:EXAMPLE_REFERENCES]) for clip, caption in shown]
