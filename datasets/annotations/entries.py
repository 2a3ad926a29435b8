"""What every reader yields, and how those entries are checked and merged into clips."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from reelcap.datasets.annotations.times import read_span
from reelcap.datasets.clips import Clip, canonical_split
from reelcap.errors import ReelcapError
from reelcap.languages import canonical_lang

MAX_CAPTION_CHARS = 10_000
MAX_NAME_CHARS = 4096
MAX_CLIP_CHARS = 10_000_000  # of all its captions

# NUL and lone surrogates: JSON can spell them, but file names, UTF-8 and the tokenizer cannot hold them.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(slots=True)
class Entry:
    """What one place in a file says about one clip. Values are as the file gave them; merging checks them."""

    place: str  # such as "captions.csv, line 7"
    id: object = None
    media: object = None
    split: object = None
    captions: Sequence[tuple[object, object]] = ()  # (language, sentence)
    pairs: Sequence[Mapping[str, object]] = ()
    start: object = None
    end: object = None

    @property
    def key(self) -> str:
        """The id that merging will give it, less any times."""
        return next(filter(None, (str(name).strip() for name in (self.id, self.media) if name is not None)), "")


def merge_entries(entries: Iterable[Entry]) -> tuple[list[Clip], dict[str, list[str]]]:
    """Join the entries that share an id, in order of first appearance."""
    drafts: dict[str, _Draft] = {}
    rows: dict[str, list[str]] = {}
    for entry in entries:
        try:
            media, given_id = clean_name(entry.media, "media"), clean_name(entry.id, "id")
            if not (clip_id := given_id or media):
                raise ReelcapError("it names no clip: media and id are both missing or blank")
            span = read_span(entry.start, entry.end)
            if any(span) and not (given_id and media):
                media, clip_id = clip_id, f"{clip_id}@{_span_name(span)}"
            if clip_id not in drafts:
                drafts[clip_id] = _Draft(clip_id)
            drafts[clip_id].add(entry, media, span)
            rows.setdefault(clip_id, []).append(entry.place)
        except ReelcapError as error:
            raise ReelcapError(f"{entry.place}: {error}") from None
    return [draft.finish() for draft in drafts.values()], rows


def clean_name(value: object, what: str) -> str:
    """Return an id, a path or a tag as trimmed text; whole numbers count as their digits."""
    return _clean_text(str(value) if type(value) is int else value, what, MAX_NAME_CHARS)


def _span_name(span: tuple[float | None, float | None]) -> str:
    return f"{span[0] or 0:.10g}-{'' if span[1] is None else format(span[1], '.10g')}"


def _clean_text(value: object, what: str = "caption", limit: int = MAX_CAPTION_CHARS) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        raise ReelcapError(f"the {what} must be text, not {value!r:.60}")
    if len(value) > limit:
        raise ReelcapError(f"the {what} has {len(value):,} characters; the limit is {limit:,}")
    if not value.isprintable() and (found := _UNSTORABLE.search(value)):
        raise ReelcapError(f"the {what} holds U+{ord(found[0]):04X}, which is not text; remove it")
    return value.strip()


@dataclass
class _Draft:
    id: str
    settled: dict[str, str] = field(default_factory=dict)  # media and split, once an entry states them
    places: dict[str, str] = field(default_factory=dict)  # where it did
    captions: dict[str, list[str]] = field(default_factory=dict)
    pairs: list[dict[str, str]] = field(default_factory=list)
    span: tuple[float | None, float | None] = (None, None)
    characters: int = 0

    def add(self, entry: Entry, media: str, span: tuple[float | None, float | None]) -> None:
        if any(span):
            self._settle("times", _span_name(span), entry.place, "; give each part its own id, or leave ids out")
            self.span = span
        if media:
            self._settle("media", media, entry.place)
        if split := clean_name(entry.split, "split"):
            self._settle("split", canonical_split(split), entry.place)
        for lang, sentence in entry.captions:
            if caption := _clean_text(sentence):
                # A tag that is already a key has been checked.
                tag = lang if isinstance(lang, str) and lang in self.captions else _clean_lang(lang)
                self.captions.setdefault(tag, []).append(caption)
                self.characters += len(caption)
        for pair in entry.pairs:
            self.pairs.append({_clean_lang(lang): text for lang in pair if (text := _clean_text(pair[lang]))})
            self.characters += sum(map(len, self.pairs[-1].values()))
        if self.characters > MAX_CLIP_CHARS:
            raise ReelcapError(f"the captions of clip {self.id!r} have more than {MAX_CLIP_CHARS:,} characters in all")

    def finish(self) -> Clip:
        paired: dict[str, list[str]] = {}
        for pair in self.pairs:
            for lang, sentence in pair.items():
                if lang not in self.captions:
                    paired.setdefault(lang, []).append(sentence)
        pairs = [dict(sorted(pair.items())) for pair in self.pairs if len(pair) > 1]
        media, split = self.settled.get("media", self.id), self.settled.get("split")
        return Clip(self.id, media, split, dict(sorted((self.captions | paired).items())), pairs, *self.span)

    def _settle(self, what: str, value: str, place: str, remedy: str = "") -> None:
        first, first_place = self.settled.setdefault(what, value), self.places.setdefault(what, place)
        if value != first:
            raise ReelcapError(
                f"clip {self.id!r} has the {what} {value!r} here, but {first!r} in {first_place}{remedy}"
            )


def _clean_lang(value: object) -> str:
    return canonical_lang(clean_name(value, "language"))
