"""COCO's `captions_train2014.json` and its like: a list of images and a list of annotations."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.entries import Entry
from reelcap.datasets.annotations.files import json_objects
from reelcap.datasets.annotations.splits import split_in_name
from reelcap.errors import ReelcapError

_IMAGE_FOLDER = re.compile(r"(?:train|val|test)201[457]")


def is_coco(document: object) -> bool:
    return isinstance(document, dict) and "annotations" in document and document.keys().isdisjoint(("id", "media"))


def read_coco(path: Path, document: dict[str, Any], lang: str) -> Iterator[Entry]:
    """The images of `captions_val2014.json` are in `val2014/`, so that one media folder serves every split."""
    split, folder = split_in_name(path), _IMAGE_FOLDER.search(path.name.lower())
    images = set()
    for place, image in json_objects(path, document.get("images"), "images", {"id"}):
        media = image.get("file_name")
        if folder and isinstance(media, str) and "/" not in media:
            media = f"{folder[0]}/{media.strip()}"
        entry = Entry(place, image["id"], media, split)
        images.add(entry.key)
        yield entry
    for place, annotation in json_objects(path, document["annotations"], "annotations", {"image_id", "caption"}):
        entry = Entry(place, annotation["image_id"], captions=((lang, annotation["caption"]),))
        if entry.key not in images:
            raise ReelcapError(f"{place}: no image has the id {entry.key[:60]!r}")
        yield entry
