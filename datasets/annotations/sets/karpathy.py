"""Karpathy's splits, such as `dataset_coco.json`: a list of images, each with its split and sentences."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.files import json_items, with_keys
from reelcap.datasets.annotations.rows import Entry, ReadOptions, Row, read_or_leave_out


def matches_document(document: dict[str, Any]) -> bool:
    return "images" in document


def read_document(path: Path, document: dict[str, Any], options: ReadOptions) -> Iterator[Row]:
    for place, item in json_items(path, document, "images"):
        yield from read_or_leave_out(_read_image, place, item, options)


def _read_image(place: str, item: object, options: ReadOptions) -> Iterator[Entry]:
    """Ids are those of the original sets: COCO's number, or Flickr's file name."""
    image = with_keys(item, "filename", "sentences", "split")
    sentences = image["sentences"] if isinstance(image["sentences"], list) else [image["sentences"]]
    captions = [(options.lang, with_keys(sentence, "raw")["raw"]) for sentence in sentences]
    media = options.in_subfolder(image.get("filepath"), image["filename"])
    yield Entry(place, image.get("cocoid", image["filename"]), media, split=image["split"], captions=captions)
