"""An outside judge of English grammar, which no reward uses: the Link Grammar parser (apt install link-grammar)."""

import re
import subprocess
from collections.abc import Sequence

_SETTINGS = ["!graphics=0", "!null=0", "!echo=1", "!spell=0", "!timeout=5", "!panic=0"]
_FRAMES = ("{}.", "there is a video of {}.")  # a caption may be a sentence, or a phrase such as "a dog running"


def unparsed(captions: Sequence[str]) -> list[bool]:
    """Whether each caption has no parse that uses all its words."""
    texts = [" ".join(re.findall(r"[\w'-]+|,", caption.lower())) for caption in captions]
    failed = list(dict.fromkeys(texts))
    for frame in _FRAMES:
        lines = [frame.format(text).capitalize() for text in failed]
        failed = [text for text, parses in zip(failed, _parse(lines), strict=True) if not parses]
    return [not text or text in failed for text in texts]


def _parse(lines: Sequence[str]) -> list[bool]:
    given = "\n".join([*_SETTINGS, *lines, ""])
    rest = subprocess.run(["link-parser", "en"], input=given, capture_output=True, text=True, check=True).stdout
    found = []
    for line in reversed(lines):
        rest, echoed, answer = rest.rpartition(f"\n{line}\n")
        if not echoed:
            raise SystemExit(f"link-parser did not read {line!r}")
        found.append("cost vector" in answer)
        rest += "\n"
    return found[::-1]
