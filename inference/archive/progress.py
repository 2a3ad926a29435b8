"""What `reelcap caption` shows as it goes, and what it comes to."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from rich.console import Console

from reelcap.base.storage import Location
from reelcap.base.terminal import ProgressBar
from reelcap.inference.captioning import Described
from reelcap.inference.description import Description
from reelcap.inference.outputs import OutputFormat


@dataclass(frozen=True)
class CaptionSummary:
    rows: int = 0  # in the output
    new_rows: int = 0  # those that this call captioned
    failed: int = 0  # files, or parts of them
    first_failure: Description | None = None
    failures_file: Location | None = None


def with_progress(batches: Iterable[list[Described]], files: int, console: Console) -> Iterator[list[Described]]:
    """Until a video is cut, it is expected to have as many parts as the others had."""
    begun = parts = failed = 0
    with ProgressBar(console, "rows", files, rate=True) as bar:
        for batch in batches:
            yield batch
            firsts = [part for part, _ in batch if part.is_first]
            begun += len(firsts)
            parts += sum(max(1, part.count - len(part.job.done)) for part in firsts)
            failed += sum(bool(row.error) for _, row in batch)
            bar.total = max(bar.done + len(batch), round(parts * files / begun) if begun else files)
            bar.advance(len(batch), f"{failed} failed" if failed else "")


def print_rows(chosen: OutputFormat, rows: Iterable[Description], console: Console) -> CaptionSummary:
    """Print the captions, and name each failure but the first, which the summary holds. If all fail, print nothing."""
    summary = CaptionSummary()

    def captioned() -> Iterator[Description]:
        nonlocal summary
        for row in rows:
            if not row.error:
                summary = replace(summary, rows=summary.rows + 1, new_rows=summary.rows + 1)
                yield row
                continue
            if summary.failed:
                console.print(f"skipped {row.failure()}")
            summary = replace(summary, failed=summary.failed + 1, first_failure=summary.first_failure or row)

    if first := next(good := captioned(), None):
        chosen.write(chain([first], good), sys.stdout)
    return summary
