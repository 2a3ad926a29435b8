"""Flickr8k's `IMAGE.jpg#N caption` lines, and the `IMAGE.jpg#SET#N caption` lines of its Chinese sets."""

import re
from collections.abc import Iterator

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.files import TextFile
from reelcap.datasets.annotations.rows import BadRow, Entry, ReadOptions, Row, read_or_leave_out

# One image of the original is named `….jpg.1`.
_LINE = re.compile(r'([^\s"]+\.jpe?g(?:\.\d)?)#(?:(enc|zh[bcgm])#)?(\d{1,9})(?:\s+(.*))?', re.IGNORECASE)
_TRANSLATED_SETS = ("zhb", "zhg", "zhm")  # caption N translates English caption N; zhc was written from the image


def matches_text(file: TextFile) -> bool:
    """A key without a caption does not tell: one of Multi30k's image lists is written that way."""
    return any(found and found[4] for found in map(_LINE.fullmatch, file.first_rows()))


def read_text(file: TextFile, options: ReadOptions) -> Iterator[Row]:
    reader = options.state.setdefault(__name__, _CaptionReader())
    for place, text in file.rows():
        yield from read_or_leave_out(reader.read_line, place, text)


class _CaptionReader:
    """Reads the files of one call, so that it can pair a translation with its source in another file."""

    def __init__(self) -> None:
        self._captions: dict[tuple[str, str, int], tuple[str, str]] = {}  # (image, language, N): (caption, place)
        self._chinese_sets: dict[str, tuple[str, str]] = {}  # image: (set, place)

    def read_line(self, place: str, text: str) -> Iterator[Entry]:
        if not (found := _LINE.fullmatch(text)):
            detail = "expected IMAGE.jpg#N or IMAGE.jpg#zhg#N (or zhb, zhc, zhm) and a caption"
            raise BadRow("no clip and caption", detail)
        image, caption_set, number, caption = found[1], (found[2] or "enc").lower(), int(found[3]), found[4] or ""
        if "\t" in caption:
            raise BadRow("too many cells", "more than two columns; keep only the key and the caption")
        lang = caption_set[:2]
        if lang == "zh":
            self._refuse_second_set(image, caption_set, place)
        if earlier := self._captions.get((image, lang, number)):
            raise BadRow("caption given twice", f"caption {number} of {image} was already given in {earlier[1]}")
        self._captions[image, lang, number] = caption, place
        yield Entry(place, image, captions=[(lang, caption)], pairs=self._pairs(image, number))

    def _refuse_second_set(self, image: str, caption_set: str, place: str) -> None:
        first_set, first_place = self._chinese_sets.setdefault(image, (caption_set, place))
        if caption_set != first_set:
            raise ReelcapError(
                f"{place}: {image} has {caption_set} captions here and {first_set} captions in {first_place}; "
                "pass one Chinese set at a time, since mixing them would leak test references"
            )

    def _pairs(self, image: str, number: int) -> list[dict[str, str]]:
        english, chinese = (self._captions.get((image, lang, number)) for lang in ("en", "zh"))
        if english and chinese and self._chinese_sets[image][0] in _TRANSLATED_SETS:
            return [{"en": english[0], "zh": chinese[0]}]
        return []
