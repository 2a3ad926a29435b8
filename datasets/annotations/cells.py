"""The value of one cell or key, as a name, a caption, a list or times."""

import ast
import json
import math
import re
import warnings

from reelcap.datasets.annotations.rows import BadRow

MAX_CAPTION_CHARS = 10_000
MAX_NAME_CHARS = 4096
MAX_LIST_CHARS = 1_000_000

# NUL and lone surrogates: JSON can spell them, but file names, UTF-8 and the tokenizer cannot hold them.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_LIST_MEMBER = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,\[\]()'"]+|[\[\]()]""", re.DOTALL)
Span = tuple[float | None, float | None]

MAX_SECONDS = 10**7
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_SECONDS = re.compile(r"((?:\d+(?:[.,]\d*)?|\.\d+)(?:e[+-]?\d+)?) ?(?:s|secs?|seconds?)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}(?!\d)")
_RANGE = re.compile(r"(\d[\d:.,]* ?s?) *(?:-|–|-->|to|, ) *(\d[\d:.,]* ?s?)")


def clean_name(value: object, what: str) -> str:
    """Return an id, a path or a tag as trimmed text; whole numbers count as their digits. Raises BadRow."""
    if value is None:
        return ""
    return _clean_text(str(value) if type(value) is int else value, what, MAX_NAME_CHARS)


def clean_caption(value: object, what: str = "caption") -> str:
    """Return a caption or a prompt, trimmed. Raises BadRow."""
    return "" if value is None else _clean_text(value, what, MAX_CAPTION_CHARS)


def join_lines(text: str) -> str:
    return " ".join(filter(None, (line.strip(" \r") for line in text.split("\n")))) if "\n" in text else text


def one_or_many(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def as_list(value: object) -> list[object] | None:
    """Return a list, or the one that a text spells as JSON, Python or NumPy print it. Otherwise return None."""
    if isinstance(value, list | tuple):
        return list(value)
    if not isinstance(value, str) or len(value) > MAX_LIST_CHARS or not value.lstrip().startswith(("[", "(")):
        return None
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        pass
    # NumPy prints no commas, and Python would join its sentences into one.
    members = _LIST_MEMBER.findall(value)
    source = "".join(member if member in "[(" else f"{member}," for member in members).removesuffix(",")
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = ast.literal_eval(source)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
    is_one_list = isinstance(parsed, list) or (isinstance(parsed, tuple) and "," in value and members[-1] == ")")
    return list(parsed) if is_one_list else None


def _clean_text(value: object, what: str, limit: int) -> str:
    if not isinstance(value, str):
        raise BadRow(f"{what} is not text", f"the {what} must be text, not {value!r:.60}")
    if len(value) > limit:
        raise BadRow(f"{what} is too long", f"the {what} has {len(value):,} characters; the limit is {limit:,}")
    if not value.isprintable() and (found := _UNSTORABLE.search(value)):
        raise BadRow(f"{what} is not text", f"the {what} holds U+{ord(found[0]):04X}, which is not text; remove it")
    return value.strip()


def read_span(start: object, end: object) -> Span:
    """Return both in seconds; None is the beginning or the end of the file. Raises BadRow if they make no span."""
    if start is None and end is None:
        return None, None
    first, last = _seconds(start, "start"), _seconds(end, "end")
    if last is not None and last <= (first or 0):
        raise BadRow("end not after start", f"the end, {last:g} s, is not after the start, {first or 0:g} s")
    return first or None, last


def span_name(span: Span) -> str:
    return f"{span[0] or 0:.10g}-{'' if span[1] is None else format(span[1], '.10g')}"


def as_spans(value: object) -> list[tuple[object, object]] | None:
    """Return the starts and ends in `[0, 4]`, `"0-4"`, `{"start": 0, "end": 4}` or a list of those, or else None."""
    if span := _as_span(value):
        return [span]
    spans = [_as_span(member) for member in as_list(value) or ()]
    return list(filter(None, spans)) if spans and all(spans) else None


def is_time(value: object) -> bool:
    try:
        return _seconds(value, "time") is not None
    except BadRow:
        return False


def _as_span(value: object) -> tuple[object, object] | None:
    if isinstance(value, dict):
        return (value["start"], value["end"]) if {"start", "end"} <= value.keys() else None
    if isinstance(value, str) and (found := _RANGE.fullmatch(value.strip())):
        return found[1], found[2]
    pair = as_list(value) or []
    is_pair = len(pair) == 2 and not any(isinstance(one, list | tuple | dict) or _as_span(one) for one in pair)
    return (pair[0], pair[1]) if is_pair else None


def _seconds(value: object, what: str) -> float | None:
    if value is None or not (text := str(value).strip()):
        return None
    if _THOUSANDS.match(text):
        raise BadRow(
            "not a time", f"the {what} {text[:40]!r} is ambiguous; write a decimal point, and no thousands separator"
        )
    seconds = math.nan
    if clock := _CLOCK.fullmatch(text):
        seconds = 3600 * float(clock[1] or 0) + 60 * float(clock[2]) + float(clock[3].replace(",", "."))
    elif plain := _SECONDS.fullmatch(text):
        seconds = float(plain[1].replace(",", "."))
    if not 0 <= seconds <= MAX_SECONDS:
        raise BadRow(
            "not a time", f"the {what} {text[:40]!r} is not a time; write seconds, as in 62.5, or 1:02.5 or 0:01:02"
        )
    return round(seconds, 3)
