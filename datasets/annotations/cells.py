"""The value of one cell or key, as a name, a caption or a list."""

import ast
import json
import re
import warnings

from reelcap.datasets.annotations.rows import BadRow

MAX_CAPTION_CHARS = 10_000
MAX_NAME_CHARS = 4096
MAX_LIST_CHARS = 1_000_000

# NUL and lone surrogates: JSON can spell them, but file names, UTF-8 and the tokenizer cannot hold them.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_LIST_MEMBER = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,\[\]()'"]+|[\[\]()]""", re.DOTALL)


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
