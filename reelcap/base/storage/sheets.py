"""Keeping text as text in a CSV or TSV file, where a spreadsheet would run it as a formula."""

import re

# Leading apostrophes are passed over, so that `restored` can tell the text's own from the one that `inert` adds.
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r＝＋－＠]")


def inert(cell: str, prefix: str = "'") -> str:
    """Put `prefix` before a cell that would be a formula."""
    return prefix + cell if _FORMULA.match(cell) else cell


def restored(cell: str) -> str:
    """Remove the apostrophe that `inert` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
