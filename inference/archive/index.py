"""What a captioning job has done and has left to do, in a temporary database, so that no list is in memory."""

import json
import os
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from reelcap.datasets.archive.parts import Job
from reelcap.inference.description import Description

# Names are stored as bytes, since they may not be UTF-8. `listed` is a file's place in this command's listing.
_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE files (address BLOB UNIQUE, media BLOB, state TEXT, parts INTEGER, listed INTEGER UNIQUE, job BLOB);
CREATE TABLE rows (address BLOB, number INTEGER, row TEXT, PRIMARY KEY (address, number)) WITHOUT ROWID;
CREATE TABLE failures (listed INTEGER, number INTEGER, row TEXT, PRIMARY KEY (listed, number)) WITHOUT ROWID;
"""
_UNFINISHED = "listed IS NOT NULL AND parts IS NOT (SELECT count(*) FROM rows WHERE rows.address = files.address)"


class Record(NamedTuple):
    """One captioned part, as the journal stores it."""

    address: str
    state: str  # of the file
    number: int
    parts: int  # that the file has
    row: dict[str, Any]


class RowIndex:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # without a name, it is a temporary file that goes with the connection
        self._database.executescript(_TABLES)
        self._run = self._database.execute

    def close(self) -> None:
        self._database.close()

    def add(self, record: Record) -> None:
        """A part that comes twice counts once, and one of a changed file replaces all that file's older rows."""
        address = self._file(record.address, record.row["media"], record.state)
        self._run("UPDATE files SET parts = ? WHERE address = ?", (record.parts, address))
        self._run("INSERT OR IGNORE INTO rows VALUES (?, ?, ?)", (address, record.number, json.dumps(record.row)))

    def fail(self, address: str, number: int, failure: Description) -> None:
        values = number, json.dumps(failure.record()), os.fsencode(address)
        self._run("INSERT OR IGNORE INTO failures SELECT listed, ?, ? FROM files WHERE address = ?", values)

    def take_listing(self, jobs: Iterable[Job]) -> None:
        """Learn which files the command names. One that is missing keeps its rows."""
        count = 0
        for job in jobs:
            address = os.fsencode(job.address)
            if not self._run("SELECT 1 FROM files WHERE address = ? AND listed IS NOT NULL", (address,)).fetchone():
                self._file(job.address, job.file.media, None if job.file.error else job.file.state)
                values = os.fsencode(job.file.media), count, pickle.dumps(job), address
                self._run("UPDATE files SET media = ?, listed = ?, job = ? WHERE address = ?", values)
                count += 1
                if job.file.error:
                    self.fail(job.address, 0, Description(job.file.media, error=job.file.error))
        # A file that has moved with its working folder has its old name and state, and must not get two rows.
        moved = "(media, state) IN (SELECT media, state FROM files WHERE listed >= 0)"
        self._run(f"DELETE FROM files WHERE listed IS NULL AND {moved}")

    def count_pending(self) -> int:
        return self._count(f"files WHERE {_UNFINISHED} AND listed NOT IN (SELECT listed FROM failures)")

    def pending(self) -> Iterator[Job]:
        """Yield the files that lack rows, each with the parts that it has. Rows may be added meanwhile."""
        following = f"""SELECT listed, address, job FROM files WHERE listed > ? AND {_UNFINISHED}
            AND listed NOT IN (SELECT listed FROM failures) ORDER BY listed LIMIT 1"""
        listed = -1
        while found := self._run(following, (listed,)).fetchone():
            listed, address, job = found
            done = self._run("SELECT number FROM rows WHERE address = ?", (address,))
            yield pickle.loads(job)._replace(done=frozenset(number for (number,) in done))

    def records(self) -> Iterator[Record]:
        """Yield those of files that only earlier commands named, and then the others in the listing's order."""
        query = """SELECT files.address, media, state, number, parts, row FROM files CROSS JOIN rows USING (address)
            WHERE {} ORDER BY {}, number"""
        for order in (("listed IS NULL", "files.rowid"), ("listed >= 0", "listed")):
            for address, media, state, number, parts, row in self._run(query.format(*order)):
                yield Record(
                    os.fsdecode(address), state, number, parts, json.loads(row) | {"media": os.fsdecode(media)}
                )

    def rows(self) -> Iterator[Description]:
        return (Description.of_record(record.row) for record in self.records())

    def failures(self) -> Iterator[Description]:
        return (Description.of_record(json.loads(row)) for (row,) in self._run("SELECT row FROM failures"))

    def count_rows(self) -> int:
        return self._count("files JOIN rows USING (address)")

    def _count(self, source: str) -> int:
        return self._run(f"SELECT count(*) FROM {source}").fetchone()[0]

    def _file(self, address: str, media: str, state: str | None) -> bytes:
        """Make sure that the file is known, and forget the rows of any other `state` of it."""
        key = os.fsencode(address)
        self._run(
            "INSERT OR IGNORE INTO files (address, media, state) VALUES (?, ?, ?)", (key, os.fsencode(media), state)
        )
        change = "UPDATE files SET state = ?1, parts = NULL WHERE address = ?2 AND state IS NOT ?1"
        if state and self._run(change, (state, key)).rowcount:
            self._run("DELETE FROM rows WHERE address = ?", (key,))
        return key
