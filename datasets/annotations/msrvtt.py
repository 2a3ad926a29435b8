"""MSR-VTT's `videodatainfo.json`: a list of videos and a list of sentences.

Its start and end times point into the YouTube source. The distributed clips are already cut, so they are ignored.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.entries import Entry
from reelcap.errors import ReelcapError


def is_msrvtt(document: object) -> bool:
    return isinstance(document, dict) and "videos" in document


def read_msrvtt(path: Path, document: dict[str, Any], lang: str) -> Iterator[Entry]:
    for place, video in _members(path, document, "videos", {"video_id"}):
        yield Entry(place, video["video_id"], split=video.get("split"))
    for place, sentence in _members(path, document, "sentences", {"video_id", "caption"}):
        yield Entry(place, sentence["video_id"], captions=((lang, sentence["caption"]),))


def _members(path: Path, document: dict[str, Any], name: str, keys: set[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    members = document.get(name)
    if not isinstance(members, list):
        raise ReelcapError(f"{path}: an MSR-VTT annotation file needs a list named {name!r}")
    prefix = f"{path}, {name} item"
    for number, member in enumerate(members, 1):
        if not isinstance(member, dict) or not keys <= member.keys():
            raise ReelcapError(f"{prefix} {number}: expected an object with {' and '.join(sorted(keys))}")
        yield f"{prefix} {number}", member
