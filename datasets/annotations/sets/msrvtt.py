"""MSR-VTT's `videodatainfo.json`: a list of videos and a list of sentences.

Its start and end times point into the YouTube source. The distributed clips are already cut, so they are ignored.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcap.datasets.annotations.files import json_items, with_keys
from reelcap.datasets.annotations.records import refuse_times
from reelcap.datasets.annotations.rows import BadRow, Entry, ReadOptions, Row, read_or_leave_out
from reelcap.datasets.annotations.source_videos import youtube_source

_SENTENCE_KEYS = {"sen_id", "video_id", "caption"}


def matches_document(document: dict[str, Any]) -> bool:
    return "videos" in document


def read_document(path: Path, document: dict[str, Any], options: ReadOptions) -> Iterator[Row]:
    for place, item in json_items(path, document, "videos"):
        yield from read_or_leave_out(_read_video, place, item)
    for place, item in json_items(path, document, "sentences"):
        try:
            sentence = with_keys(item, "caption", "video_id")
            refuse_times(place, sentence, _SENTENCE_KEYS, options)
            yield Entry(place, sentence["video_id"], captions=((options.lang, sentence["caption"]),))
        except BadRow as error:
            yield error.at(place)


def _read_video(place: str, item: object) -> Iterator[Entry]:
    video = with_keys(item, "video_id")
    yield Entry(
        place, video["video_id"], split=video.get("split"), source=youtube_source(video.get("url")), is_row=False
    )
