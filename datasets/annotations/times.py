"""Start and end times, as people write them."""

import math
import re

from reelcap.errors import ReelcapError

MAX_SECONDS = 10**7
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_SECONDS = re.compile(r"((?:\d+(?:[.,]\d*)?|\.\d+)(?:e[+-]?\d+)?) ?(?:s|secs?|seconds?)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}(?!\d)")


def read_span(start: object, end: object) -> tuple[float | None, float | None]:
    """In seconds. None stands for the beginning or the end of the file."""
    first, last = _seconds(start, "start"), _seconds(end, "end")
    if last is not None and last <= (first or 0):
        raise ReelcapError(f"the end, {last:g} s, is not after the start, {first or 0:g} s")
    return first or None, last


def _seconds(value: object, what: str) -> float | None:
    if value is None or not (text := str(value).strip()):
        return None
    if _THOUSANDS.match(text):
        raise ReelcapError(f"the {what} {text[:40]!r} is ambiguous; write a decimal point, and no thousands separator")
    seconds = math.nan
    if clock := _CLOCK.fullmatch(text):
        seconds = 3600 * float(clock[1] or 0) + 60 * float(clock[2]) + float(clock[3].replace(",", "."))
    elif plain := _SECONDS.fullmatch(text):
        seconds = float(plain[1].replace(",", "."))
    if not 0 <= seconds <= MAX_SECONDS:
        raise ReelcapError(f"the {what} {text[:40]!r} is not a time; write seconds, as in 62.5, or 1:02.5 or 0:01:02")
    return round(seconds, 3)
