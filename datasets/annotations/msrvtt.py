"""MSR-VTT's `videodatainfo.json`: a list of videos and a list of sentences.

Its start and end times point into the YouTube source. The distributed clips are already cut, so they are ignored.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.entries import Entry
from reelcap.datasets.annotations.files import json_objects


def is_msrvtt(document: object) -> bool:
    return isinstance(document, dict) and "videos" in document


def read_msrvtt(path: Path, document: dict[str, Any], lang: str) -> Iterator[Entry]:
    for place, video in json_objects(path, document.get("videos"), "videos", {"video_id"}):
        yield Entry(place, video["video_id"], split=video.get("split"))
    for place, sentence in json_objects(path, document.get("sentences"), "sentences", {"video_id", "caption"}):
        yield Entry(place, sentence["video_id"], captions=((lang, sentence["caption"]),))
