"""What a model is asked to write: a caption for each clip, or a translation for each pair of sentences."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reelcap.base.text import match_language
from reelcap.datasets.clips import Clip
from reelcap.datasets.shards.manifest import Shard
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import Sample


class Item(NamedTuple):
    id: str
    source: str  # empty for a caption
    references: list[str]


class StoredItem(NamedTuple):
    item: Item
    place: tuple[Shard, int]


def items_of(clip: Clip | Sample, lang: str, source_lang: str | None) -> list[Item]:
    """A clip's only item has the clip's id; several are ID#0, ID#1 and so on."""
    if source_lang is None:
        return [Item(clip.id, "", clip.captions[lang])] if clip.captions.get(lang) else []
    pairs = [pair for pair in clip.pairs if pair.get(source_lang) and pair.get(lang)]
    return [
        Item(clip.id if len(pairs) == 1 else f"{clip.id}#{number}", pair[source_lang], [pair[lang]])
        for number, pair in enumerate(pairs)
    ]


def stored_items(shards: ShardFolder, split: str, lang: str, source_lang: str | None) -> list[StoredItem]:
    """The shards may spell the languages in another way."""
    clips = list(zip(shards.clips(split), shards.places(split), strict=True))
    held = {name for clip, _ in clips for texts in (clip.pairs if source_lang else [clip.captions]) for name in texts}
    lang = match_language(lang, held) or lang
    source_lang = source_lang and (match_language(source_lang, held - {lang}) or source_lang)
    return [StoredItem(item, place) for clip, place in clips for item in items_of(clip, lang, source_lang)]


def references_of(items: Sequence[StoredItem]) -> dict[str, list[str]]:
    return {item.id: item.references for item, _ in items}


def training_references(shards: ShardFolder, lang: str, source_lang: str | None) -> Mapping[str, list[str]]:
    """By the id that a batch gives each row. A clip that has no item is there too, without references."""
    clips = {clip.id: list[str]() for clip in shards.clips("train")}
    return clips | references_of(stored_items(shards, "train", lang, source_lang))
