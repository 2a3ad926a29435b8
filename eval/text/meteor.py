"""What METEOR's `-norm` does to lower-case English.

The jar repeats it for every reference of every request, which takes a quarter of its time.
"""

import re

_LETTER = "A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u017e\u0400-\u0527\ua640-\ua66e\ua67e-\ua697\u1d00-\u1d7f"
_PLAIN = re.compile("[a-z0-9 ]*")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (f"[^0-9{_LETTER} .'`,‘’-]", r" \g<0> "),
        (r"\.{2,}", r" \g<0> "),
        ("([^0-9]),([^0-9])", r"\1 , \2"),
        ("([0-9]),([^0-9])", r"\1 , \2"),
        ("([^0-9]),([0-9])", r"\1 , \2"),
        ("[`‘’]", "'"),
        ("[“”]|''", ' " '),
        ("–", "-"),
        ("--", "-"),
        (f"([0-9{_LETTER}.])-([0-9{_LETTER}])", r"\1 \2"),
        (f"([^{_LETTER}])'([^{_LETTER}])", r"\1 ' \2"),
        (f"([^0-9{_LETTER}])'([{_LETTER}])", r"\1 ' \2"),
        (f"([{_LETTER}])'([^{_LETTER}])", r"\1 ' \2"),
        (f"([{_LETTER}])'([{_LETTER}])", r"\1 '\2"),
        ("([0-9])'(s)", r"\1 '\2"),
    )
]


def normalize_for_meteor(tokens: str) -> str:
    """Split and simplify the punctuation of a tokenized sentence, as the jar would."""
    if _PLAIN.fullmatch(tokens):
        return tokens
    text = f" {' '.join(tokens.split())} "
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    words = text.split()
    return " ".join(map(_settle_full_stop, words, [*words[1:], ""]))


def _settle_full_stop(word: str, following: str) -> str:
    """Initials lose their stops, an abbreviation keeps its own, and the end of a sentence is split off."""
    stem = word[:-1]
    if not word.endswith(".") or not word.strip("."):
        return word
    if "." in stem and re.search(f"[{_LETTER}]", stem):
        return word.replace(".", "")
    if stem in ("v", "vs", "rev") or re.match("[a-z0-9]" if stem == "pp" else "[a-z]", following):
        return word
    return f"{stem} ."
