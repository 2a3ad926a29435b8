"""A list and a dict that move to a temporary file once they are large, for the rows and clips of a data set.

What is read from one may be a copy, so changing it may change nothing. Only one thread may use one at a time.
"""

import os
import pickle
import sqlite3
import weakref
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, Generic, TypeVar, overload

from reelcap.base.errors import ReelcapError

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)
MOST_IN_MEMORY = 20_000
IN_ORDER = 256  # a block size for items that are mostly read in order
_unlimited = ContextVar("unlimited", default=False)


@contextmanager
def in_memory() -> Iterator[None]:
    """Keep in memory the lists and dicts that are made in the block, for a caller that will hold all their items."""
    token = _unlimited.set(True)
    try:
        yield
    finally:
        _unlimited.reset(token)


def _limit(weight: int = 1) -> float:
    return inf if _unlimited.get() else MOST_IN_MEMORY / weight


def _no_room(error: Exception) -> ReelcapError:
    return ReelcapError(f"cannot write a temporary file in {gettempdir()} ({error}): make room, or set TMPDIR")


class _Items(Sequence[Item]):
    """Compares and slices as a list does, but a slice is a view."""

    def _get(self, at: int) -> Item:
        raise NotImplementedError

    @overload
    def __getitem__(self, at: int) -> Item: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[Item]: ...
    def __getitem__(self, at: int | slice) -> Item | Sequence[Item]:
        places = range(len(self))
        return Selection(self, places[at]) if isinstance(at, slice) else self._get(places[at])

    def __iter__(self) -> Iterator[Item]:
        return map(self._get, range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | _Items) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self[:10])}, {len(self)} in all)"


class Selection(_Items[Item]):
    """A view of the `items` at some `places`."""

    def __init__(self, items: Sequence[Item], places: Sequence[int]) -> None:
        self._item, self._places = items._get if isinstance(items, _Items) else items.__getitem__, places

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Item]:
        return map(self._item, self._places)

    def _get(self, at: int) -> Item:
        return self._item(self._places[at])


class SpillList(_Items[Item]):
    """It only grows. Items are written and read `block` at a time, so a larger block suits reading in order."""

    def __init__(self, items: Iterable[Item] = (), block: int = 1) -> None:
        self._block, self._room = block, _limit()
        self._file: IO[bytes] | None = None
        self._offsets, self._written = array("q", [0]), 0
        self._tail: list[Item] = []  # those after the written ones
        self._unpicklable: dict[int, list[Item]] = {}  # by block
        self._last: tuple[int, list[Item]] = (-1, [])
        self.extend(items)

    def __len__(self) -> int:
        return self._written + len(self._tail)

    def append(self, item: Item) -> None:
        """Raises ReelcapError if the temporary folder is full."""
        self._tail.append(item)
        if len(self._tail) > self._room:
            self._write()

    def extend(self, items: Iterable[Item]) -> Sequence[Item]:
        """Append the items, and return a view of them."""
        first = len(self)
        for item in items:
            self.append(item)
        return Selection(self, range(first, len(self))) if len(self) > first else []

    def _get(self, at: int) -> Item:
        if at >= self._written:
            return self._tail[at - self._written]
        number, within = divmod(at, self._block)
        if self._last[0] != number:
            assert self._file
            start, stop = self._offsets[number], self._offsets[number + 1]
            items = self._unpicklable.get(number) or pickle.loads(os.pread(self._file.fileno(), stop - start, start))
            self._last = number, items
        return self._last[1][within]

    def _write(self) -> None:
        whole = len(self._tail) - len(self._tail) % self._block
        try:
            if self._file is None:
                self._file = TemporaryFile(prefix="reelcap-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            for start in range(0, whole, self._block):
                items, size = self._tail[start : start + self._block], 0
                try:
                    size = self._file.write(pickle.dumps(items, pickle.HIGHEST_PROTOCOL))
                except RecursionError:  # JSON may be nested more deeply than pickle can follow
                    self._unpicklable[len(self._offsets) - 1] = items
                self._offsets.append(self._offsets[-1] + size)
            self._file.flush()
        except OSError as error:
            raise _no_room(error) from None
        self._tail, self._written, self._room = self._tail[whole:], self._written + whole, min(self._room, IN_ORDER)


class SpillDict(Mapping[Key, Item]):
    """It only grows, and keeps its order. A key is a string, or a tuple of strings, numbers and None.

    `weight` says how many ordinary values one of its values is worth.
    """

    def __init__(self, pairs: Iterable[tuple[Key, Item]] = (), weight: int = 1) -> None:
        self._held: dict[Key, Item] = {}
        self._database: sqlite3.Connection | None = None
        self._room = _limit(weight)
        for key, value in pairs:
            self[key] = value

    def __setitem__(self, key: Key, value: Item) -> None:
        """Raises ReelcapError if the temporary folder is full."""
        if self._database:
            upsert = "INSERT INTO pairs VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET pair = excluded.pair"
            self._run(upsert, _as_text(key), pickle.dumps((key, value), pickle.HIGHEST_PROTOCOL))
            return
        self._held[key] = value
        if len(self._held) > self._room:
            # Without a name, it is a temporary file that goes with the connection.
            self._database, held, self._held = sqlite3.connect("", check_same_thread=False), self._held, {}
            weakref.finalize(self, self._database.close)
            self._run("PRAGMA journal_mode = OFF")
            self._run("CREATE TABLE pairs (key TEXT UNIQUE, pair BLOB)")
            for pair in held.items():
                self.__setitem__(*pair)

    def __getitem__(self, key: Key) -> Item:
        if not self._database:
            return self._held[key]
        if found := self._run("SELECT pair FROM pairs WHERE key = ?", _as_text(key)).fetchone():
            return pickle.loads(found[0])[1]
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        if not self._database:
            return key in self._held
        return self._run("SELECT 1 FROM pairs WHERE key = ?", _as_text(key)).fetchone() is not None

    def __len__(self) -> int:
        if not self._database:
            return len(self._held)
        return self._run("SELECT max(rowid) FROM pairs").fetchone()[0]

    def __iter__(self) -> Iterator[Key]:
        return (key for key, _ in self.pairs())

    def pairs(self) -> Iterator[tuple[Key, Item]]:
        """As `items()`, in one pass over the file."""
        if not self._database:
            return iter(self._held.items())
        return (pickle.loads(pair) for (pair,) in self._run("SELECT pair FROM pairs ORDER BY rowid"))

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        assert self._database
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None


def spill_set(keys: Iterable[Key]) -> Mapping[Key, None]:
    return SpillDict((key, None) for key in keys)


def _as_text(key: Any) -> str:
    """Equal keys give equal texts, though one has 1 where the other has 1.0."""
    return repr([part + 0.0 if type(part) in (int, float) else part for part in key] if type(key) is tuple else key)


class Computed(Mapping[Key, Item], Generic[Key, Item]):
    """A mapping whose values are made from those of `sources` when they are asked for."""

    def __init__(self, make: Callable[[Key, Any], Item], sources: Mapping[Key, Any]) -> None:
        self._make, self._sources = make, sources

    def __getitem__(self, key: Key) -> Item:
        return self._make(key, self._sources[key])

    def __iter__(self) -> Iterator[Key]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)
