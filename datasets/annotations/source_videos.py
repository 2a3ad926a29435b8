"""The video that a clip was cut from, where its name or its address tells."""

import re

_YOUTUBE_URL = re.compile(r"(?:youtube\.com/(?:watch\?(?:\S*?&)?v=|embed/|shorts/|v/)|youtu\.be/)([\w-]{11})", re.ASCII)
_YOUTUBE_PART = re.compile(r"(?:.*/)?([\w-]{11})_(\d{1,6}(?:\.\d+)?)_(\d{1,6}(?:\.\d+)?)(?:\.\w+)?", re.ASCII)
_CUT_BY_A_TOOL = (
    re.compile(r"(.*\.tar/\d+)_\d+\.\w+"),  # video2dataset, in tars
    re.compile(r"((?:.*/)?\d{5,})_\d{5}(?:\.\w+)?"),  # and in files
    re.compile(r"(.+)-Scene-\d{3,}(?:\.\w+)?"),  # PySceneDetect
)


def youtube_source(url: object) -> str | None:
    """One name for all the addresses of a YouTube video. None for anything else."""
    found = _YOUTUBE_URL.search(url[:1000]) if isinstance(url, str) else None
    return found and f"youtube:{found[1]}"


def source_in_name(media: str) -> str | None:
    """The source in MSVD's and VATEX's `YOUTUBEID_START_END`, or in the name that a cutting tool gave a part."""
    if "_" not in media and "-" not in media:
        return None
    for pattern in _CUT_BY_A_TOOL:
        if found := pattern.fullmatch(media):
            return found[1]
    found = _YOUTUBE_PART.fullmatch(media)
    return f"youtube:{found[1]}" if found and float(found[2]) < float(found[3]) else None
