"""Karpathy's splits, such as `dataset_coco.json`: a list of images, each with its split and sentences."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.entries import Entry
from reelcap.datasets.annotations.files import json_objects


def is_karpathy(document: object) -> bool:
    return (
        isinstance(document, dict)
        and "images" in document
        and document.keys().isdisjoint(("annotations", "id", "media"))
    )


def read_karpathy(path: Path, document: dict[str, Any], lang: str) -> Iterator[Entry]:
    """Ids are those of the original sets: COCO's number, or Flickr's file name."""
    for place, image in json_objects(path, document["images"], "images", {"filename", "split", "sentences"}):
        media, folder = image["filename"], image.get("filepath")
        if folder and isinstance(media, str):
            media = f"{str(folder).strip()}/{media.strip()}"
        split = "train" if str(image["split"]).strip().lower() == "restval" else image["split"]
        sentences = json_objects(place, image["sentences"], "sentences", {"raw"})
        captions = [(lang, sentence["raw"]) for _, sentence in sentences]
        yield Entry(place, image.get("cocoid", image["filename"]), media, split, captions)
