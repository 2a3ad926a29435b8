"""Checking entries, and merging those that share an id into clips."""

import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter

from reelcap.base.errors import ReelcapError
from reelcap.base.text.tags import canonical_lang
from reelcap.datasets.annotations.cells import (
    MAX_CAPTION_CHARS,
    Span,
    as_list,
    clean_caption,
    clean_name,
    read_span,
    span_name,
)
from reelcap.datasets.annotations.rows import NO_CAPTION, BadRow, Entry, LeftOut
from reelcap.datasets.annotations.source_videos import source_in_name
from reelcap.datasets.clips import SPLITS, Clip, canonical_path, canonical_split
from reelcap.datasets.spill import SpillDict, SpillList

MAX_CLIP_CHARS = 10_000_000  # of all its captions

_REST = attrgetter("split", "start", "end", "prompt", "source", "named_split", "is_row", "is_exact")
_LIKE_LIST = re.compile(r"""\s*\[[\[\s]*['"].*['"][\],\s]*\]\s*""", re.DOTALL)


@dataclass(slots=True)
class _ValidRow:
    """A row, with the rows after it that differ only in their captions."""

    entry: Entry
    places: list[str]
    id: str
    whole: str  # the id, less any times
    media: str
    span: Span
    split: str | None
    captions: list[tuple[str, str]]
    pairs: Sequence[dict[str, str]]
    prompt: str
    source: str

    @property
    def has_text(self) -> bool:
        return bool(self.captions or self.pairs)

    def __reduce__(self) -> tuple[object, ...]:
        return _ValidRow, _ROW_FIELDS(self)


_ROW_FIELDS = attrgetter(*_ValidRow.__match_args__)


def merge_entries(entries: Iterable[Entry]) -> tuple[Sequence[Clip], Mapping[str, list[str]], list[LeftOut]]:
    """Return the clips in order of first appearance, the places of each one's rows, and the rows left out.

    Raises ReelcapError for a mistake in an entry that is no row, since the rows that rely on it would lose their split.
    """
    clips, places, left_out = SpillList[Clip](), SpillDict[str, list[str]](), list[LeftOut]()
    for rows in _by_id(_with_splits(SpillList(_valid_rows(entries, left_out)))):
        if not (builder := _merge(rows, left_out)):
            continue
        if (clip := builder.finish()).captions:
            clips.append(clip)
            places[clip.id] = builder.rows
        else:
            left_out += [LeftOut(place, clip.id, NO_CAPTION) for place in builder.rows]
    return clips, places, left_out


def _left_out(entry: Entry, places: Iterable[str], error: BadRow) -> list[LeftOut]:
    if not entry.is_row:
        raise ReelcapError(f"{entry.place}: {error}") from None
    return [error.at(place, entry.key) for place in places]


def _valid_rows(entries: Iterable[Entry], left_out: list[LeftOut]) -> Iterator[_ValidRow]:
    """Yield each row once no more can continue it, and add the others to `left_out`."""
    last: _ValidRow | None = None
    for entry in entries:
        try:
            is_open = last and last.captions and last.entry.is_row
            if last and is_open and _continues(entry, last.entry) and (captions := _captions(entry, last.prompt)):
                last.places.append(entry.place)
                last.captions += captions
                continue
            row = _validate(entry)
        except BadRow as error:
            left_out += _left_out(entry, [entry.place], error)
            continue
        if last:
            yield last
        last = row
    if last:
        yield last


def _by_id(rows: Sequence[_ValidRow]) -> Iterator[list[_ValidRow]]:
    """Yield each id's rows, in order of first appearance."""
    latest, firsts = SpillDict[str, int](), array("q")
    following = array("q", [0]) * len(rows)  # the place of the id's next row, or 0
    for place, row in enumerate(rows):
        if (before := latest.get(row.id)) is None:
            firsts.append(place)
        else:
            following[before] = place
        latest[row.id] = place
    for place in firsts:
        own = [rows[place]]
        while place := following[place]:
            own.append(rows[place])
        yield own


def _merge(rows: Sequence[_ValidRow], left_out: list[LeftOut]) -> "_ClipBuilder | None":
    """Merge one id's rows, unless none has text, and add those that do not fit to `left_out`."""
    builder = _ClipBuilder(rows[0]) if any(row.has_text for row in rows) else None
    for row in rows:
        try:
            if builder:
                builder.add(row)
            if builder and (row.has_text or _only_describes(row)):
                builder.rows += row.places if row.entry.is_row else []
            elif row.entry.is_row:
                left_out.append(LeftOut(row.entry.place, row.id, NO_CAPTION, row.entry.hint, bool(row.entry.hint)))
        except BadRow as error:
            left_out += _left_out(row.entry, row.places, error)
    return builder


def _continues(entry: Entry, last: Entry) -> bool:
    """Whether it only adds captions to the row before it, as most rows of a data set do."""
    return (
        entry.id == last.id
        and entry.media == last.media
        and _REST(entry) == _REST(last)
        and type(entry.id) is type(last.id)  # 1.0 and True equal 1, but are no ids
        and not entry.pairs
    )


def _only_describes(row: _ValidRow) -> bool:
    """Whether it is there to give the split or the file of a clip that other rows caption."""
    entry = row.entry
    return not entry.captions and not entry.hint and bool(entry.split or (entry.id is not None and row.media))


def _validate(entry: Entry) -> _ValidRow:
    media, given_id = clean_name(entry.media, "media"), canonical_path(clean_name(entry.id, "id"))
    media = str(entry.media) if entry.is_exact else canonical_path(media)
    if not (whole := given_id or media):
        raise BadRow("names no clip", "it names no clip: media and id are both missing or blank")
    clip_id, span = whole, read_span(entry.start, entry.end)
    if any(span) and not (given_id and media):
        media, clip_id = media or whole, f"{whole}@{span_name(span)}"
    written = clean_name(entry.split, "split")
    try:
        split = canonical_split(written) if written else None
    except ReelcapError as error:
        raise BadRow("unknown split", str(error)) from None
    prompt = clean_caption(entry.prompt, "prompt")
    captions = _captions(entry, prompt)
    pairs = tuple(filter(None, map(_pair, entry.pairs))) if entry.pairs else ()
    source = clean_name(entry.source, "source")
    return _ValidRow(entry, [entry.place], clip_id, whole, media, span, split, captions, pairs, prompt, source)


def _pair(pair: Mapping[str, object]) -> dict[str, str]:
    return {_language(lang): text for lang in pair if (text := clean_caption(pair[lang]))}


def _captions(entry: Entry, prompt: str) -> list[tuple[str, str]]:
    captions = []
    for lang, value in entry.captions:
        if type(value) is str and value[:1].isalnum() and len(value) <= MAX_CAPTION_CHARS and value.isprintable():
            captions.append((_language(lang), value.rstrip()))  # what the lines below come to, sooner
            continue
        for sentence in [value] if prompt else _sentences(value):  # an answer may well be a list
            if caption := clean_caption(sentence):
                captions.append((_language(lang), caption))
    return captions


def _sentences(value: object) -> Sequence[object]:
    """The captions in a value. The text of a Python list, as pandas saves one, is never a caption."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "(")):
        return [value]
    if (members := as_list(value)) is not None and all(isinstance(member, str | None) for member in members):
        return members
    if _LIKE_LIST.fullmatch(value):
        raise BadRow("caption is not text", f"the caption {value[:60]!r} is neither text nor a plain list of sentences")
    return [value]


def _language(value: object) -> str:
    return _language_named(value if isinstance(value, str) else clean_name(value, "language"))


@lru_cache
def _language_named(written: str) -> str:
    name = clean_name(written, "language")
    try:
        return canonical_lang(name)
    except ReelcapError as error:
        raise BadRow("unknown language", str(error)) from None


def _with_splits(rows: Sequence[_ValidRow]) -> Sequence[_ValidRow]:
    """Give every row the split of its clip: one that a row states, or else one that the name of a file gives.

    Rows that put one id in several splits stay as written, in a clip for each. The most held-out clip keeps the id, and
    gets the rows without a split.
    """
    stated, named = SpillDict[str, tuple[str, ...]](), SpillDict[str, tuple[str, ...]]()
    is_divided = False  # some id is in several splits
    for row in rows:
        if own := row.split or row.entry.named_split:
            found = stated if row.split else named
            if own not in (splits := found.get(row.id, ())):
                found[row.id], is_divided = (*splits, own), is_divided or bool(splits)
    if not stated and not named:
        return rows
    files = SpillDict((row.id, row.media) for row in (reversed(rows) if is_divided else ()) if row.media)
    resolved = SpillList[_ValidRow]()
    for row in rows:
        splits = stated.get(row.id) or stated.get(row.whole) or named.get(row.id) or ()
        own = row.split or row.entry.named_split
        row.split = splits[0] if len(splits) == 1 else max(splits, key=SPLITS.index, default=None)
        if own in splits and own != row.split and row.has_text:
            row.media = row.media or files.get(row.id, row.id)
            row.id, row.split = f"{row.id}@{own}", own
        resolved.append(row)
    return resolved


@dataclass(slots=True)
class _ClipBuilder:
    first: _ValidRow
    rows: list[str] = field(default_factory=list)
    with_media: _ValidRow | None = None  # the first row that states it
    with_span: _ValidRow | None = None
    source: str = ""
    captions: dict[str, list[str]] = field(default_factory=dict)
    prompts: dict[str, list[str]] = field(default_factory=dict)
    pairs: list[dict[str, str]] = field(default_factory=list)
    characters: int = 0

    def add(self, row: _ValidRow) -> None:
        """Raises BadRow, and changes nothing, if the row contradicts an earlier one."""
        if (other := self.with_span) and any(row.span) and row.span != other.span:
            remedy = "; give each part its own id, or leave ids out"
            raise _conflict("times", row.id, span_name(row.span), span_name(other.span), other.entry.place + remedy)
        other = self.with_media
        if other and row.media not in ("", other.media) and canonical_path(row.media) != canonical_path(other.media):
            raise _conflict("media", row.id, row.media, other.media, other.entry.place)
        self.with_span = self.with_span or (row if any(row.span) else None)
        self.with_media = self.with_media or (row if row.media else None)
        self.source = self.source or row.source
        for lang, caption in row.captions:
            own = self.captions.get(lang) or self.captions.setdefault(lang, [])
            if row.prompt:
                prompts = self.prompts.setdefault(lang, [])
                prompts += [*[""] * (len(own) - len(prompts)), row.prompt]
            own.append(caption)
            self.characters += len(caption) + len(row.prompt)
        if row.pairs:
            self.pairs += row.pairs
            self.characters += sum(len(text) for pair in row.pairs for text in pair.values())
        if self.characters > MAX_CLIP_CHARS:
            raise ReelcapError(
                f"{row.places[-1]}: the captions of clip {row.id!r} have more than {MAX_CLIP_CHARS:,} characters"
            )

    def finish(self) -> Clip:
        paired: dict[str, list[str]] = {}
        for pair in self.pairs:
            for lang, sentence in pair.items():
                if lang not in self.captions:
                    paired.setdefault(lang, []).append(sentence)
        for lang, prompts in self.prompts.items():
            prompts += [""] * (len(self.captions[lang]) - len(prompts))
        media = self.with_media.media if self.with_media else self.first.id
        start, end = self.with_span.span if self.with_span else (None, None)
        return Clip(
            id=self.first.id,
            media=media,
            split=self.first.split,
            captions=dict(sorted((self.captions | paired).items())),
            pairs=[dict(sorted(pair.items())) for pair in self.pairs if len(pair) > 1],
            start=start,
            end=end,
            prompts=dict(sorted(self.prompts.items())),
            source=self.source or source_in_name(media),
        )


def _conflict(what: str, clip_id: str, value: str, earlier: str, where: str) -> BadRow:
    return BadRow(f"id has other {what}", f"clip {clip_id!r} has the {what} {value!r} here, but {earlier!r} in {where}")
