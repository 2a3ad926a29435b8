"""WebDataset shards, as img2dataset and video2dataset write them: `KEY.jpg` or `KEY.mp4`, `KEY.txt` and `KEY.json`."""

import re
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from reelcap.datasets.annotations.entries import Entry
from reelcap.datasets.annotations.files import MAX_LINE_CHARS, parse_json
from reelcap.datasets.annotations.splits import split_in_name
from reelcap.datasets.media_files import MEDIA_EXTENSIONS, VIDEO_EXTENSIONS, tar_members
from reelcap.errors import ReelcapError

_MEMBER = re.compile(r"((?:.*/)?[^./]+)(\.[^/]+)")  # a key ends at the first dot of the file's name


def read_tar(path: Path, lang: str, warn: Callable[[str], None]) -> Iterator[Entry]:
    """Only `.txt` and `.json` members are read. A video wins over a picture with its key, which is its thumbnail."""
    samples: dict[str, dict[str, tarfile.TarInfo]] = defaultdict(dict)
    for name, member in tar_members(path).items():
        if found := _MEMBER.fullmatch(name):
            samples[found[1]][found[2].lower()] = member
    partial = []
    with tarfile.open(path, "r:") as archive:
        for key, members in samples.items():
            media = [kind for kind in members if kind in VIDEO_EXTENSIONS] or [*members.keys() & MEDIA_EXTENSIONS]
            captions = _captions(archive, members, f"{path}, {key}")
            if len(media) > 1:
                raise ReelcapError(f"{path}, {key}: it has both a {min(media)} and a {max(media)}; keep one")
            if not media or not captions:
                partial.append(key)
                continue
            name = f"{path.name}/{members[media[0]].name.removeprefix('./')}"
            yield Entry(f"{path}, {key}", None, name, split_in_name(path), [(lang, text) for text in captions])
    if partial:
        warn(f"{path}: {len(partial)} of {len(samples)} samples lack media or a caption, such as {partial[0]}")


def _captions(archive: tarfile.TarFile, members: dict[str, tarfile.TarInfo], place: str) -> list[object]:
    if ".txt" in members and (caption := _text(archive, members[".txt"], f"{place}.txt").strip()):
        return [" ".join(caption.replace("\r\n", "\n").split("\n"))]
    if ".json" not in members:
        return []
    record = parse_json(_text(archive, members[".json"], f"{place}.json"), Path(f"{place}.json"))
    captions = (record.get("caption") or record.get("captions") or []) if isinstance(record, dict) else []
    return captions if isinstance(captions, list) else [captions]


def _text(archive: tarfile.TarFile, member: tarfile.TarInfo, place: str) -> str:
    if member.size > MAX_LINE_CHARS:
        raise ReelcapError(f"{place}: it has {member.size:,} bytes; the limit is {MAX_LINE_CHARS:,}")
    try:
        return archive.extractfile(member).read().decode("utf-8-sig")  # type: ignore[union-attr]
    except UnicodeDecodeError:
        raise ReelcapError(f"{place}: not UTF-8 text") from None
