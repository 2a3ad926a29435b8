"""Checking entries, and merging those that share an id into clips."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from reelcap.datasets.annotations.cells import as_list, clean_caption, clean_name
from reelcap.datasets.annotations.rows import NO_CAPTION, BadRow, Entry, LeftOut
from reelcap.datasets.annotations.source_videos import source_in_name
from reelcap.datasets.annotations.times import Span, read_span, span_name
from reelcap.datasets.clips import SPLITS, Clip, canonical_path, canonical_split
from reelcap.errors import ReelcapError
from reelcap.languages import canonical_lang

MAX_CLIP_CHARS = 10_000_000  # of all its captions

_LIKE_LIST = re.compile(r"""\s*\[[\[\s]*['"].*['"][\],\s]*\]\s*""", re.DOTALL)


@dataclass(slots=True)
class _Checked:
    entry: Entry
    id: str
    whole: str  # the id, less any times
    media: str
    span: Span
    split: str | None
    captions: list[tuple[str, str]]
    pairs: list[dict[str, str]]
    prompt: str
    source: str

    @property
    def has_text(self) -> bool:
        return bool(self.captions or self.pairs)


def merge_entries(entries: Sequence[Entry]) -> tuple[list[Clip], dict[str, list[str]], list[LeftOut]]:
    """Return the clips in order of first appearance, the places of each one's rows, and the rows left out.

    Raises ReelcapError for a mistake in an entry that is no row, since the rows that rely on it would lose their split.
    """
    left_out: list[LeftOut] = []

    def leave_out(entry: Entry, error: BadRow) -> None:
        if not entry.is_row:
            raise ReelcapError(f"{entry.place}: {error}") from None
        left_out.append(error.at(entry.place, entry.key))

    checked = []
    for entry in entries:
        try:
            checked.append(_check(entry))
        except BadRow as error:
            leave_out(entry, error)
    _settle_splits(checked)
    captioned = {row.id for row in checked if row.has_text}
    drafts: dict[str, _Draft] = {}
    for row in checked:
        try:
            if row.id in captioned:
                (drafts.get(row.id) or drafts.setdefault(row.id, _Draft(row))).add(row)
            if row.has_text or (row.id in captioned and _only_describes(row)):
                drafts[row.id].rows += [row.entry.place] if row.entry.is_row else []
            elif row.entry.is_row:
                left_out.append(LeftOut(row.entry.place, row.id, NO_CAPTION, row.entry.hint, bool(row.entry.hint)))
        except BadRow as error:
            leave_out(row.entry, error)
    kept = [(draft.finish(), draft.rows) for draft in drafts.values()]
    left_out += [LeftOut(place, clip.id, NO_CAPTION) for clip, rows in kept if not clip.captions for place in rows]
    kept = [(clip, rows) for clip, rows in kept if clip.captions]
    return [clip for clip, _ in kept], {clip.id: rows for clip, rows in kept}, left_out


def _only_describes(row: _Checked) -> bool:
    """Whether it is there to give the split or the file of a clip that other rows caption."""
    entry = row.entry
    return not entry.captions and not entry.hint and bool(entry.split or (entry.id is not None and row.media))


def _check(entry: Entry) -> _Checked:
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
    captions = [
        (_language(lang), caption)
        for lang, value in entry.captions
        for sentence in ([value] if prompt else _sentences(value))  # an answer may well be a list
        if (caption := clean_caption(sentence))
    ]
    pairs = [{_language(lang): text for lang in pair if (text := clean_caption(pair[lang]))} for pair in entry.pairs]
    source = clean_name(entry.source, "source")
    return _Checked(entry, clip_id, whole, media, span, split, captions, list(filter(None, pairs)), prompt, source)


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
    return _language_named(clean_name(value, "language"))


@lru_cache
def _language_named(name: str) -> str:
    try:
        return canonical_lang(name)
    except ReelcapError as error:
        raise BadRow("unknown language", str(error)) from None


def _settle_splits(rows: Sequence[_Checked]) -> None:
    """Give every row the split of its clip: one that a row states, or else one that the name of a file gives.

    Rows that put one id in several splits stay as written, in a clip for each. The most held-out clip keeps the id, and
    gets the rows without a split.
    """
    stated: dict[str, set[str]] = defaultdict(set)
    named: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row.split:
            stated[row.id].add(row.split)
        elif row.entry.named_split:
            named[row.id].add(row.entry.named_split)
    files = {row.id: row.media for row in reversed(rows) if row.media}
    for row in rows:
        splits = stated.get(row.id) or stated.get(row.whole) or named.get(row.id) or set()
        own = row.split or row.entry.named_split
        row.split = max(splits, key=SPLITS.index, default=None)
        if own in splits and own != row.split and row.has_text:
            row.media = row.media or files.get(row.id, row.id)
            row.id, row.split = f"{row.id}@{own}", own


@dataclass
class _Draft:
    first: _Checked
    rows: list[str] = field(default_factory=list)
    with_media: _Checked | None = None  # the first row that states it
    with_span: _Checked | None = None
    source: str = ""
    captions: dict[str, list[str]] = field(default_factory=dict)
    prompts: dict[str, list[str]] = field(default_factory=dict)
    pairs: list[dict[str, str]] = field(default_factory=list)
    characters: int = 0

    def add(self, row: _Checked) -> None:
        """Raises BadRow, and changes nothing, if the row contradicts an earlier one."""
        if (other := self.with_span) and any(row.span) and row.span != other.span:
            remedy = "; give each part its own id, or leave ids out"
            raise _conflict("times", row.id, span_name(row.span), span_name(other.span), other.entry.place + remedy)
        if (other := self.with_media) and row.media and canonical_path(row.media) != canonical_path(other.media):
            raise _conflict("media", row.id, row.media, other.media, other.entry.place)
        self.with_span = self.with_span or (row if any(row.span) else None)
        self.with_media = self.with_media or (row if row.media else None)
        self.source = self.source or row.source
        for lang, caption in row.captions:
            self.captions.setdefault(lang, []).append(caption)
            self.prompts.setdefault(lang, []).append(row.prompt)
            self.characters += len(caption) + len(row.prompt)
        self.pairs += row.pairs
        self.characters += sum(len(text) for pair in row.pairs for text in pair.values())
        if self.characters > MAX_CLIP_CHARS:
            raise ReelcapError(
                f"{row.entry.place}: the captions of clip {row.id!r} have more than {MAX_CLIP_CHARS:,} characters"
            )

    def finish(self) -> Clip:
        paired: dict[str, list[str]] = {}
        for pair in self.pairs:
            for lang, sentence in pair.items():
                if lang not in self.captions:
                    paired.setdefault(lang, []).append(sentence)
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
            prompts={lang: prompts for lang, prompts in sorted(self.prompts.items()) if any(prompts)},
            source=self.source or source_in_name(media),
        )


def _conflict(what: str, clip_id: str, value: str, earlier: str, where: str) -> BadRow:
    return BadRow(f"id has other {what}", f"clip {clip_id!r} has the {what} {value!r} here, but {earlier!r} in {where}")
