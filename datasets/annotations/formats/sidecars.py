"""Captions in a file beside each clip, in a folder or in a tar: `a.txt`, `a.mp4.txt` or `a.srt` describes `a.mp4`."""

import html
import io
import posixpath
import re
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from reelcap.base.errors import ReelcapError
from reelcap.base.text.tags import known_language
from reelcap.datasets.annotations.cells import as_list, join_lines, one_or_many
from reelcap.datasets.annotations.columns import find_columns
from reelcap.datasets.annotations.files import MAX_LINE_CHARS, parse_json_row, read_lines
from reelcap.datasets.annotations.rows import BadRow, Entry, LeftOut, ReadOptions, Row, read_or_leave_out
from reelcap.datasets.annotations.source_videos import youtube_source
from reelcap.datasets.media.files import MEDIA_EXTENSIONS, VIDEO_EXTENSIONS, find_media, tar_members

UNCAPTIONED = "media without a caption"
SUBTITLE_EXTENSIONS = (".srt", ".vtt")
KINDS = (".txt", ".caption", ".json", *SUBTITLE_EXTENSIONS)  # the first that has text captions a clip

_HEADING = re.compile(r"#{1,6} .*|(?:(?:[-*]|\d+\.) )?\*\*[^*]+\*\*.*|.*[:：]")
_LABEL = re.compile(r"(?:[-*] )?([^\W\d][\w ]{0,30})(?:: |：)")
_TWO_SENTENCES = re.compile(r"[a-z]{3}[.!?] +[A-Z]|[。！？]\w")
_TIMING = re.compile(r"\s*-?\d+:\d.*->")
# The word joiner is what `reelcap caption` puts in text that would pass for markup.
_MARKUP = re.compile(r"</?(?:[biucv]|font|lang|ruby|rt)(?:[ .][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}|\u2060", re.IGNORECASE)
_OPENINGS = {"srt": ["1"], "vtt": ["WEBVTT", ""]}
_EMPTY_CUES = {"srt": "00:00:00,000 --> 00:00:01,000", "vtt": "00:00.000 --> 00:01.000"}


class Container(NamedTuple):
    """A folder or a tar."""

    names: Sequence[str]  # of its files, with `/` between folders
    prefix: str  # before a name, in messages
    read: Callable[[str], str]  # a file's text, with LF between lines; raises BadRow
    lines_are_captions: bool  # in a tar, a text is one caption


def folder_container(folder: Path, files: Iterable[Path]) -> Container:
    def read(name: str) -> str:
        path = folder / name
        try:
            if path.is_file() and (size := path.stat().st_size) > MAX_LINE_CHARS:
                raise ReelcapError(f"it has {size:,} bytes; the limit is {MAX_LINE_CHARS:,}")
            return "".join(read_lines(path))
        except ReelcapError as error:
            raise BadRow("unreadable text", str(error).removeprefix(f"{path}: ")) from None

    names = [file.relative_to(folder).as_posix() for file in files]
    return Container(names, "" if folder == Path() else posixpath.join(folder, ""), read, lines_are_captions=True)


def matches_tar_file(path: Path) -> bool:
    return path.suffix.lower() == ".tar"


def read_tar_file(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Read a WebDataset tar, as img2dataset writes. Media are named `TAR/MEMBER`. Raises ReelcapError if it is cut."""
    members = tar_members(path)
    names = [name for name in members if not posixpath.basename(name).startswith(".")]

    def read(name: str) -> str:
        if (size := members[name].size) > MAX_LINE_CHARS:
            raise BadRow("text is too long", f"it has {size:,} bytes; the limit is {MAX_LINE_CHARS:,}")
        try:
            return io.TextIOWrapper(archive.extractfile(members[name]), "utf-8-sig").read()  # type: ignore[type-var]
        except UnicodeDecodeError:
            raise BadRow("not UTF-8", "not UTF-8 text; save it as UTF-8") from None

    with tarfile.open(path, "r:") as archive:
        container = Container(names, f"{path}, ", read, lines_are_captions=False)
        for row in read_sidecars(container, options):
            if isinstance(row, Entry):
                row.media = f"{path.name}/{row.media}"
            yield row


def matches_subtitle_file(path: Path) -> bool:
    return path.suffix.lower() in SUBTITLE_EXTENSIONS


def read_subtitle_file(path: Path, options: ReadOptions) -> list[Row]:
    """Read subtitles that are given alone. Their video is beside them, or has their name in the media folder."""
    beside = find_media(path.parent, path.stem) or find_media(path.parent, Path(path.stem).stem)
    files = [path, beside] if beside else [path]
    rows = read_sidecars(folder_container(path.parent, files), options, needs_media=False)
    return [row for row in rows if isinstance(row, Entry) or row.reason != UNCAPTIONED]


def read_sidecars(container: Container, options: ReadOptions, *, needs_media: bool = True) -> Iterator[Row]:
    """Yield the rows of every media file and every text. Unless `needs_media`, a text may name a file elsewhere."""
    media: dict[str, list[str]] = defaultdict(list)  # by the names that a sidecar can call it
    for name in container.names:
        if _extension(name) in MEDIA_EXTENSIONS:
            media[name].append(name)
            media[posixpath.splitext(name)[0]].append(name)
    sidecars: dict[str, list[tuple[str, str]]] = {names[0]: [] for key, names in media.items() if key in names}
    for name in container.names:
        if (kind := _extension(name)) not in KINDS:
            continue
        stem, lang = posixpath.splitext(name)[0], options.lang
        if stem not in media and kind in SUBTITLE_EXTENSIONS:
            stem, lang = _split_language(stem, lang)
        own = media.get(stem) or ([] if needs_media or kind == ".json" else [stem])
        own = [one for one in own if _extension(one) in VIDEO_EXTENSIONS] or own  # a picture is then its thumbnail
        if len(own) > 1:
            first, second = map(posixpath.basename, own[:2])
            detail = f"it could describe {first} or {second}; name it {first}{kind}"
            yield BadRow("text for two files", detail).at(container.prefix + name, stem)
        elif own:
            sidecars.setdefault(own[0], []).append((name, lang))
        elif kind != ".json":
            yield LeftOut(container.prefix + name, stem, "text without media")
    for name, own_sidecars in sidecars.items():
        if name != name.encode(errors="replace").decode():
            yield LeftOut(container.prefix + name, name, "name is not UTF-8", "its name is not UTF-8; rename it")
        else:
            rows = _clip_rows(container, name, own_sidecars, options)
            yield from rows or [LeftOut(container.prefix + name, name, UNCAPTIONED)]


def _clip_rows(
    container: Container, media: str, sidecars: Sequence[tuple[str, str]], options: ReadOptions
) -> list[Row]:
    """The rows of one clip's sidecars. Its JSON may give the source, whichever file gives the captions."""
    rows: list[Row] = []
    used, source = None, None
    for name, lang in sorted(sidecars, key=lambda sidecar: KINDS.index(_extension(sidecar[0]))):
        kind, place = _extension(name), container.prefix + name
        if used not in (None, kind) and kind != ".json":
            rows.append(LeftOut(place, media, "captioned by another file", f"{media} is captioned by its {used} file"))
            continue
        found = read_or_leave_out(_read_sidecar, place, container, name, media, lang, options)
        entries = [row for row in found if isinstance(row, Entry)]
        source = next((entry.source for entry in entries if entry.source), source)
        if used in (None, kind):
            rows += [row for row in found if isinstance(row, LeftOut) or row.captions]
            used = kind if any(entry.captions for entry in entries) else used
    for row in rows:
        if isinstance(row, Entry):
            row.source, row.is_exact = source, True
    return rows


def _read_sidecar(
    place: str, container: Container, name: str, media: str, lang: str, options: ReadOptions
) -> Iterator[Row]:
    text, kind = container.read(name), _extension(name)
    if kind in SUBTITLE_EXTENSIONS:
        yield from _read_cues(place, text, kind, media, lang)
    elif kind == ".json":
        yield _json_entry(place, parse_json_row(text), media, options)
    elif container.lines_are_captions and not _is_one_description(text) and as_list(text) is None:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield Entry(f"{place}, line {number}", media=media, captions=[(lang, line)])
    elif text.strip():
        yield Entry(place, media=media, captions=[(lang, join_lines(text))])


def _json_entry(place: str, record: object, media: str, options: ReadOptions) -> Entry:
    """Its times are those of the source, since tools write it beside a file that is already cut."""
    fields = record if isinstance(record, dict) else {}
    columns = find_columns(fields, options.columns)
    options.seen_columns |= dict.fromkeys(columns.by_name)
    # A downloader's `description` or `text` is no caption unless --columns says so.
    names = [options.columns.get("caption", ""), "caption", "captions"]
    value: object = next(
        filter(None, (fields[columns.by_name[name]] for name in names if name and name in columns.by_name)), []
    )
    captions = [(options.lang, text) for text in one_or_many(value)]
    url = fields.get("url")
    source = youtube_source(url) or (url[:1000] if isinstance(url, str) and "://" in url else None)
    return Entry(place, media=media, captions=captions, source=fields.get(columns.by_meaning.get("source")) or source)


def _is_one_description(text: str) -> bool:
    """Whether lines are sections or paragraphs of one text, as a language model writes, and not a caption each."""
    lines = list(filter(None, map(str.strip, text.split("\n"))))
    labels = {found[1] for line in lines if (found := _LABEL.match(line))}
    paragraphs = re.split(r"\n\s*\n", text.strip())
    is_prose = len(paragraphs) > 1 and any(map(_TWO_SENTENCES.search, lines))
    return len(lines) > 1 and (any(map(_HEADING.fullmatch, lines)) or len(labels) > 1 or is_prose)


def _split_language(stem: str, default: str) -> tuple[str, str]:
    """Split `film.de` into the name and the language."""
    found = re.fullmatch(r"(.+)\.([A-Za-z]{2,3}(?:[-_]\w{2,4})?)", stem)
    return (found[1], lang) if found and (lang := known_language(found[2])) else (stem, default)


def _extension(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _read_cues(where: str, text: str, extension: str, media: str, lang: str) -> Iterator[Row]:
    """Read SubRip or WebVTT. The library passes over a damaged cue in silence, so it is given one cue at a time."""
    lines = text.split("\n")
    starts = [at for at, line in enumerate(lines) if _TIMING.match(line)]
    kind = extension.removeprefix(".")
    for start, end in pairwise([*starts, len(lines)]):
        # The next cue's number or name comes before its times, and is no text of this one.
        cue = [*lines[start:end], *([_EMPTY_CUES[kind]] if end < len(lines) else [])]
        yield from read_or_leave_out(_read_cue, f"{where}, line {start + 1}", cue, kind, media, lang)


def _read_cue(place: str, lines: Sequence[str], kind: str, media: str, lang: str) -> Iterator[Entry]:
    import webvtt

    timed = webvtt.from_buffer([*_OPENINGS[kind], lines[0], "text"], kind).captions if "-->" in lines[0] else []
    if not timed:
        raise BadRow("not a time", f"expected times such as {_EMPTY_CUES[kind]}, not {lines[0].strip()[:60]!r}")
    text = "".join(cue.raw_text for cue in webvtt.from_buffer([*_OPENINGS[kind], *lines], kind).captions[:1])
    caption = join_lines(_MARKUP.sub("", text))
    captions = [(lang, html.unescape(caption) if kind == "vtt" else caption)]
    yield Entry(place, media=media, captions=captions, start=timed[0].start, end=timed[0].end)
