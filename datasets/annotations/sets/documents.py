"""Public sets that come as one JSON document: MSR-VTT, COCO, Karpathy's splits, YouCook2 and ActivityNet Captions."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import Any

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.cells import one_or_many
from reelcap.datasets.annotations.columns import NO_TIMES
from reelcap.datasets.annotations.records import Record, read_records, record_entries
from reelcap.datasets.annotations.rows import BadRow, Entry, ReadOptions, Row, read_or_leave_out
from reelcap.datasets.annotations.source_videos import youtube_source
from reelcap.datasets.media.files import MEDIA_EXTENSIONS

_COCO_FOLDER = re.compile(r"(?:train|val|test)201[457]")


def matches_document(document: dict[str, Any]) -> bool:
    return _reader(document) is not None


def read_document(path: Path, document: dict[str, Any], options: ReadOptions) -> Iterable[Row]:
    return _reader(document)(path, document, options)


def _reader(document: dict[str, Any]) -> Any:
    """Return the function for the set whose keys the document has, or None."""
    for key, read in {"videos": _read_msrvtt, "annotations": _read_coco, "images": _read_karpathy}.items():
        if key in document:
            return read
    if isinstance(document.get("database"), dict):
        return _read_youcook2
    keyed = [isinstance(value, dict) or name.lower().endswith(MEDIA_EXTENSIONS) for name, value in document.items()]
    return _read_by_name if 2 * sum(keyed) > len(keyed) else None


def _read_msrvtt(path: Path, document: dict[str, Any], options: ReadOptions) -> Iterator[Row]:
    """Its times point into the YouTube source. The distributed clips are already cut, so they are ignored."""

    def read_video(place: str, video: dict[str, Any]) -> Entry:
        source = youtube_source(video.get("url"))
        return Entry(place, video["video_id"], split=video.get("split"), source=source, is_row=False)

    def read_sentence(place: str, sentence: dict[str, Any]) -> Entry:
        _refuse_times(place, sentence, {"sen_id", "video_id", "caption"}, options)
        return Entry(place, sentence["video_id"], captions=((options.lang, sentence["caption"]),))

    yield from _read_list(path, document, "videos", read_video, "video_id")
    yield from _read_list(path, document, "sentences", read_sentence, "caption", "video_id")


def _read_coco(path: Path, document: dict[str, Any], options: ReadOptions) -> Iterator[Row]:
    """The images of `captions_val2014.json` may be in `val2014/`, so that one media folder serves every split."""
    folder, images = _COCO_FOLDER.search(path.name.lower()), set()

    def read_image(place: str, image: dict[str, Any]) -> Entry:
        media = image.get("file_name")
        if folder and "/" not in str(media):
            media = options.in_subfolder(folder[0], media)
        entry = Entry(place, image["id"], media, is_row=False)
        images.add(entry.key)
        return entry

    def read_annotation(place: str, annotation: dict[str, Any]) -> Entry:
        _refuse_times(place, annotation, {"id", "image_id", "caption"}, options)
        entry = Entry(place, annotation["image_id"], captions=[(options.lang, annotation["caption"])])
        if entry.key not in images:
            raise BadRow("unknown image", f"no image has the id {entry.key[:60]!r}")
        return entry

    yield from _read_list(path, document, "images", read_image, "id")
    yield from _read_list(path, document, "annotations", read_annotation, "caption", "image_id")


def _read_karpathy(path: Path, document: dict[str, Any], options: ReadOptions) -> Iterator[Row]:
    """As in `dataset_coco.json`. Ids are those of the original sets: COCO's number, or Flickr's file name."""

    def read_image(place: str, image: dict[str, Any]) -> Entry:
        captions = [(options.lang, _with_keys(sentence, "raw")["raw"]) for sentence in one_or_many(image["sentences"])]
        media = options.in_subfolder(image.get("filepath"), image["filename"])
        return Entry(place, image.get("cocoid", image["filename"]), media, split=image["split"], captions=captions)

    return _read_list(path, document, "images", read_image, "filename", "sentences", "split")


def _read_youcook2(path: Path, document: dict[str, Any], options: ReadOptions) -> Iterator[Row]:
    """`database` has each video's subset, and its annotations, each a `segment` in seconds and a `sentence`."""

    def read_video(place: str, name: str, video: Any) -> Iterator[Row]:
        if not (parts := _with_keys(video, "annotations")["annotations"] or []):
            yield Entry(place, name)
        for number, part in enumerate(one_or_many(parts), 1):
            yield from read_or_leave_out(read_part, f"{place}, part {number}", name, video, part)

    def read_part(place: str, name: str, video: dict[str, Any], part: object) -> Iterator[Entry]:
        fields = {key: _with_keys(part, "segment", "sentence")[key] for key in ("segment", "sentence")}
        for entry in record_entries(Record.of(place, fields, options), options):
            # The authors' script downloads to SUBSET/RECIPE_TYPE/.
            folder = options.media and f"{video.get('subset')}/{video.get('recipe_type')}"
            entry.id, entry.media, entry.split = None, options.in_subfolder(folder, name), video.get("subset")
            entry.source = youtube_source(video.get("video_url"))
            yield entry

    for name, video in document["database"].items():
        yield from read_or_leave_out(read_video, f"{path}, {name[:200]}", name, video)


def _read_by_name(path: Path, document: dict[str, Any], options: ReadOptions) -> Iterable[Row]:
    """An object from each clip's name to its record, as in ActivityNet Captions, or to its captions alone."""

    def as_record(name: str, value: object) -> Record:
        record = Record.of(f"{path}, {name[:200]}", value if isinstance(value, dict) else {"captions": value}, options)
        return record.with_fields(options, "video_id", "image_id", id=name)

    return read_records(path, map(as_record, document, document.values()), options)


def _read_list(
    path: Path, document: dict[str, Any], name: str, read: Callable[..., Entry], *keys: str
) -> Iterator[Row]:
    """Give `read` the place of each object in the list `name`, and the object, which needs all the `keys`."""
    if not isinstance(items := document.get(name), list):
        raise ReelcapError(f"{path}: it needs a list named {name!r}")
    prefix = f"{path}, {name} item"
    for number, item in enumerate(items, 1):
        place = f"{prefix} {number}"
        try:
            yield read(place, _with_keys(item, *keys))
        except BadRow as error:
            yield error.at(place)


def _with_keys(item: object, *keys: str) -> dict[str, Any]:
    """Return `item`. Raises BadRow unless it is an object with all the keys."""
    if isinstance(item, dict) and all(map(item.__contains__, keys)):
        return item
    raise BadRow("keys missing", f"expected an object with {' and '.join(keys)}")


def _refuse_times(place: str, item: Mapping[str, Any], known: Set[str], options: ReadOptions) -> None:
    """Raise ReelcapError if the keys that a data set of whole clips does not have give times."""
    if not item.keys() <= known:
        record = Record.of(place, {key: item[key] for key in item if key not in known}, options)
        if any(entry.start or entry.end for entry in record_entries(record, options)):
            raise ReelcapError(
                f"{place}: this format has no times; write the parts as JSON Lines with media, start, end and caption, "
                f"or pass --columns times={NO_TIMES} for whole files"
            )
