"""COCO's `captions_train2014.json` and its like: a list of images and a list of annotations."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.files import json_items, with_keys
from reelcap.datasets.annotations.records import refuse_times
from reelcap.datasets.annotations.rows import BadRow, Entry, ReadOptions, Row, read_or_leave_out

_IMAGE_FOLDER = re.compile(r"(?:train|val|test)201[457]")


def matches_document(document: dict[str, Any]) -> bool:
    return "annotations" in document


def read_document(path: Path, document: dict[str, Any], options: ReadOptions) -> Iterator[Row]:
    """The images of `captions_val2014.json` may be in `val2014/`, so that one media folder serves every split."""
    folder, images = _IMAGE_FOLDER.search(path.name.lower()), set()

    def read_image(place: str, item: object) -> Iterator[Entry]:
        image = with_keys(item, "id")
        media = image.get("file_name")
        if folder and "/" not in str(media):
            media = options.in_subfolder(folder[0], media)
        yield (entry := Entry(place, image["id"], media, is_row=False))
        images.add(entry.key)

    def read_annotation(place: str, item: object) -> Iterator[Entry]:
        annotation = with_keys(item, "caption", "image_id")
        refuse_times(place, annotation, {"id", "image_id", "caption"}, options)
        entry = Entry(place, annotation["image_id"], captions=[(options.lang, annotation["caption"])])
        if entry.key not in images:
            raise BadRow("unknown image", f"no image has the id {entry.key[:60]!r}")
        yield entry

    for name, read in (("images", read_image), ("annotations", read_annotation)):
        for place, item in json_items(path, document, name):
            yield from read_or_leave_out(read, place, item)
