"""The hidden folder beside `caption --out FILE`, in which rows are committed as they come. docs/formats.md has it."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from math import inf
from typing import Any, ClassVar

from reelcap.base.errors import ReelcapError
from reelcap.base.files import Document, exclusive, output_file, sha256_of, size_of, staged_file, write_file
from reelcap.base.storage import Location
from reelcap.datasets.shards.prefetch import DECODE_THREADS, prefetch
from reelcap.inference.archive.index import Record
from reelcap.inference.outputs import Descriptions, OutputFormat
from reelcap.inference.outputs.builtin import JSON_LINES
from reelcap.inference.outputs.writer import write_rows

COMMIT_SECONDS, BURST_COMMITS, PART_ROWS = 2.0, 32, 5000
_PARTS = "part-" + "[0-9]" * 9 + ".jsonl"


class CaptionJob(Document):
    FILE: ClassVar[str] = "job.json"
    KIND: ClassVar[str] = "captioning journal"

    settings: dict[str, Any]  # all that decides a row, by the option's name
    finished: bool = False
    outputs: list[str] = []  # noqa: RUF012 (the SHA-256 of the last two files written)


def journal_folder(out: Location) -> Location:
    return out.parent / f".{out.name}.reelcap"


def failures_file(out: Location) -> Location:
    return out.parent / f"{out.name}.failures.jsonl"


def check_output(out: Location) -> Location:
    """Return the file to write, following any link. Raises if it, or the list of failures, is someone else's."""
    out = output_file(out, is_ours=lambda _: True)
    output_file(failures_file(out), is_ours=lambda head: head.startswith(b'{"media": ') and b'"caption": ' not in head)
    folder = journal_folder(out)
    _require_unedited(out, CaptionJob.load(folder).outputs if (folder / CaptionJob.FILE).is_file() else [])
    return out


@contextmanager
def open_journal(out: Location, settings: dict[str, Any]) -> Iterator["Journal"]:
    """Hold the journal for the block, and commit what it was given however the block ends.

    Raises ReelcapError if another command holds it, or if it has rows that were made with other `settings`.
    """
    folder = journal_folder(out)
    with exclusive(folder):
        journal = Journal(out, json.loads(json.dumps(settings)))
        try:
            yield journal
        finally:
            journal.commit()
    if not journal.parts:
        for name in (CaptionJob.FILE, ".lock"):
            (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()


class Journal:
    def __init__(self, out: Location, settings: dict[str, Any]) -> None:
        self._out, self._folder = out, journal_folder(out)
        self._waiting, self._next_commit = list[Record](), -inf
        self.parts: list[str] = sorted(file.name for file in self._folder.glob(_PARTS))
        self._job = CaptionJob.load(self._folder) if self.parts else CaptionJob(settings=settings)
        if changed := [name for name in settings if settings[name] != self._job.settings.get(name)]:
            if size_of(out) or not self._job.finished:
                raise ReelcapError(
                    f"{out} was begun with another {changed[0]} ({self._job.settings.get(changed[0])}), and rows must "
                    f"not be mixed: go on with that, choose another --out, or delete it and {self._folder}"
                )
            self._remove(list(self.parts))  # the user has deleted the output, to start again
            self._job = CaptionJob(settings=settings)

    def records(self) -> Iterator[Record]:
        """Yield what earlier commands committed, in order. A line that is damaged is captioned again."""
        read = prefetch(lambda name: (self._folder / name).read_bytes(), list(self.parts), threads=DECODE_THREADS)
        for line in chain.from_iterable(map(bytes.splitlines, read)):
            with suppress(ValueError, TypeError):
                yield Record(**json.loads(line))

    def add(self, records: Iterable[Record]) -> None:
        """Take one batch. It is committed at once, unless batches have long been coming faster than COMMIT_SECONDS."""
        self._waiting += records
        if (now := time.monotonic()) >= self._next_commit:
            self._next_commit = max(self._next_commit, now - BURST_COMMITS * COMMIT_SECONDS) + COMMIT_SECONDS
            self.commit()

    def commit(self) -> None:
        if self._waiting:
            if self._job.finished or not self.parts:
                self._job.finished = False
                self._job.save(self._folder)
            self._write_part(self._waiting)
            self._waiting = []

    def finish(self, records: Iterator[Record], rows: Descriptions, chosen: OutputFormat) -> None:
        """Write the output, and replace the many small parts by a few with these `records`.

        Raises ReelcapError, and loses nothing, if the output has been edited meanwhile.
        """
        self.commit()
        with staged_file(self._out) as scratch:
            write_rows(chosen, rows, scratch)
            current = _require_unedited(self._out, self._job.outputs)
            self._job.outputs = [*current, sha256_of(scratch)]
            self._job.save(self._folder)
        self._job.finished = True
        self._job.save(self._folder)
        old = list(self.parts)
        while part := list(islice(records, PART_ROWS)):
            self._write_part(part)
        self._remove(old)

    def _write_part(self, records: list[Record]) -> None:
        name = f"part-{int(self.parts[-1][5:14]) + 1 if self.parts else 0:09d}.jsonl"
        write_file(self._folder / name, "".join(f"{json.dumps(record._asdict())}\n" for record in records).encode())
        self.parts.append(name)

    def _remove(self, oldest: list[str]) -> None:
        for name in oldest:
            (self._folder / name).unlink(missing_ok=True)
        del self.parts[: len(oldest)]


def write_failures(out: Location, failures: Descriptions, count: int) -> Location | None:
    """List this command's failures beside the output, or remove an earlier list if there are none."""
    file = failures_file(out)
    if not count:
        file.unlink(missing_ok=True)
        return None
    with staged_file(file) as scratch:
        write_rows(JSON_LINES, failures, scratch)
    return file


def _require_unedited(out: Location, ours: list[str]) -> list[str]:
    """Return the hash of the file, if there is one. Its captions may have been corrected by hand."""
    if not size_of(out):
        return []
    if not ours or (digest := sha256_of(out)) not in ours:
        cause = "has been edited" if ours else "exists"
        raise ReelcapError(f"{out} {cause}, and would be lost: move it away, or choose another --out")
    return [digest]
